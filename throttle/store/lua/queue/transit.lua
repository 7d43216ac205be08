-- Takes things from one partition to another exactly once, whoever dies or does the same meanwhile.
--
-- The call that takes a thing out of this partition appends it to the list `transit:<target>`, and the set
-- `transit` names those targets. Anyone may then copy the list's front to the target, and afterwards drop it
-- here. Each parcel has a number that only grows, and the target skips those that it has had.
--
-- A parcel is two items of the list: its number and `contents` as MessagePack, and a job's message or nothing.
-- calls/shards/receive.lua has the kinds of contents.
local call = require('base.call')
local db = require('base.db')
local lists = require('base.lists')
local messages = require('queue.messages')
local rules = require('limits.rules')
local sets = require('base.sets')
local transit = { targets_key = call.prefix .. 'transit' }

function transit.key(target)
  return call.prefix .. 'transit:' .. target
end

function transit.send(target, contents, message)
  -- It begins at the time, so it still grows after this partition has lost its data.
  local last = redis.call('HGET', KEYS[1], 'parcel')
  local number = math.max(call.now, (tonumber(last) or 0) + 1)
  db.hset(KEYS[1], 'parcel', call.integer(number), last)
  lists.push(transit.key(target), cmsgpack.pack(number, contents))
  lists.push(transit.key(target), message or '')
  sets.add(transit.targets_key, target)
end

-- Send a job that has been taken out of its lane. `contents` has its `placement` at the target.
function transit.send_job(target, job, contents)
  contents.lane_text, contents.limits = call.input.lanes[contents.placement.lane], {}
  for _, rule in ipairs(cjson.decode(contents.lane_text).rules) do
    contents.limits[rule[1]] = rules.get(rule[1]).text or nil
  end
  messages.take(job)
  contents.job = { job.task_id, job.since, job.extra, job.sent, job.position }
  contents.origin = { lane = job.lane.id, id = job.id }
  transit.send(target, contents, job.message)
end

return transit
