-- One page of what a move must take from this partition. It changes nothing.
-- In:  what, and
--      jobs     lane. Out: its `text`, and its oldest jobs as {id, line, costs}
--      places   cursor. Out: producers' places as {id, demands}
--      keys     rule, tasks, part, cursor. Out: the keys in one part of its state, and the next `part`, if any
-- Out: items, and a `cursor` if there may be more
local call = require('base.call')
local lanes = require('queue.lanes')
local max_waiting = require('queue.max_waiting')
local refiling = require('dispatch.refiling')
local rules = require('limits.rules')
local transfer = require('limits.transfer')
local input, items = call.input, {}

if input.what == 'jobs' then
  local lane = lanes.get(input.lane)
  for i, job in ipairs(lane and refiling.oldest(lane) or {}) do
    items[i] = { job.id, job.line, job.costs }
  end
  return { items = items, text = lane and lane.text }
elseif input.what == 'places' then
  local page = redis.call('HSCAN', max_waiting.places_key, input.cursor, 'COUNT', 50)
  for i = 1, #page[2], 2 do
    items[#items + 1] = { page[2][i], cmsgpack.unpack(page[2][i + 1]) }
  end
  return { items = items, cursor = page[1] ~= '0' and page[1] or nil }
end
local keys, part, cursor = transfer.scan(rules.get(input.rule), input.tasks, input.part or 1, input.cursor)
return { items = keys, part = part, cursor = part and cursor }
