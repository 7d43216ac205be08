-- Take failed jobs off the list, to replay or to forget them. Those that have gone meanwhile are passed over.
--
-- Only a worker can tell a job's keys and costs under today's code. So a replayed job is held in a lane whose
-- task spec is never in force, and is filed again from there as after a deploy. Until then it has its old keys.
--
-- In:  ids, and `is_replay`
-- Out: how many ids are `done`, and how many jobs were `taken`
local backlog = require('queue.backlog')
local call = require('base.call')
local counters = require('base.counters')
local failed = require('queue.failed')
local failed_list = require('queue.failed_list')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local messages = require('queue.messages')
local rules = require('limits.rules')
local MARK = 'r' -- In front of a replayed job's message. See jobs/replays.py.
local LANE = '{"bounded":false,"fair":false,"keyed":%s,"plan":"replayed",'
  .. '"priority":%d,"queue":"%s","rules":[%s],"task":"%s"}'

local function place(job, record)
  local listed, line, costs = {}, '|', {}
  for _, demand in ipairs(record.demands) do
    local name, key = unpack(demand)
    if rules.get(name).text then
      listed[#listed + 1], costs[#costs + 1] = string.format('["%s",%s]', name, tostring(key ~= call.ALL)), 1
      if key ~= call.ALL then line = line .. key .. '|' end
    end
  end
  local is_keyed = tostring(line ~= '|')
  local text = string.format(LANE, is_keyed, record.priority, record.queue, table.concat(listed, ','), record.task)
  jobs.place(job, lanes.get(string.sub(redis.sha1hex(text), 1, 16), text), line, costs)
end

local function replay(record)
  local message, extra = messages.read(record), record.extra
  if string.sub(message, 1, 1) ~= MARK then message = MARK .. message end
  local job = jobs.new(jobs.new_id(), record.task_id, call.now, { tags = extra.tags, kept = true }, message, extra.sent)
  place(job, record)
  counters.count(job.demands, 'arrived')
  backlog.insert(job)
end

local found = { done = 0, taken = 0 }
for _, id in ipairs(call.input.ids) do
  local record = failed_list.get(id)
  if record and call.input.is_replay and not messages.survive(record) then
    failed.count_dropped(record.task)
  elseif record then
    if call.input.is_replay then replay(record) end
    found.taken = found.taken + 1
  end
  if record then failed_list.remove(record) end
  found.done = found.done + 1
  if call.is_full() then break end
end
failed.trim()
return found
