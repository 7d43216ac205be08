-- List some of a lane's lines, with their lengths.
-- In:  lane, and perhaps cursor, and a rule and key
-- Out: lines, and a cursor if there may be more
local call = require('base.call')
local lanes = require('queue.lanes')
local lines = require('queue.lines')

local PAGE = 200
local input = call.input
local lane = lanes.get(input.lane)
if not lane then return { lines = {} } end

local names, cursor = {}
if input.key then
  names = lines.of_key(lane, input.rule, input.key, PAGE, input.cursor)
  cursor = names[PAGE]
else
  local page = redis.call('ZSCAN', lane.heads, input.cursor or '0', 'COUNT', PAGE)
  for i = 1, #page[2], 2 do
    names[#names + 1] = page[2][i]
  end
  cursor = page[1] ~= '0' and page[1] or nil
  if not (names[1] or cursor or input.cursor) then call.damaged('a lane has lost its lines') end
end
for i, line in ipairs(names) do
  names[i] = { line, lines.length(lane, line) }
  if names[i][2] == 0 then call.damaged('a line is missing') end
end
return { lines = names, cursor = cursor }
