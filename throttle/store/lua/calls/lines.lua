-- List some of a lane's lines, with their lengths.
-- In:  lane, and perhaps cursor, and a rule and key
-- Out: lines, and a cursor if there may be more
local backlog = use('backlog')
local PAGE = 200
local lane = use('lanes').find(input.lane)
if not lane then return {lines = {}} end

local lines, cursor = {}, nil
if input.key then
  lines = backlog.lines_of_key(lane, input.rule, input.key, PAGE, input.cursor)
  cursor = lines[PAGE]
else
  local page = run('ZSCAN', lane.heads, input.cursor or '0', 'COUNT', PAGE)
  for i = 1, #page[2], 2 do lines[#lines + 1] = page[2][i] end
  cursor = page[1] ~= '0' and page[1] or nil
end
for i, line in ipairs(lines) do lines[i] = {line, run('ZCARD', backlog.line_key(lane, line))} end
return {lines = lines, cursor = cursor}
