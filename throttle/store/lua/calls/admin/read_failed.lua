-- Read failed jobs. Those that have gone meanwhile are passed over.
-- In:  ids, and `with_messages` to have those
-- Out: jobs, and how many ids are `done`
local call = require('base.call')
local failed_list = require('queue.failed_list')
local messages = require('queue.messages')

local found = { jobs = {}, done = 0 }
for _, id in ipairs(call.input.ids) do
  local record = failed_list.get(id)
  if record then
    record.message = call.input.with_messages and messages.survive(record) and call.attach(messages.read(record)) or nil
    record.deliveries, record.extra, record.packed = record.extra.deliveries, nil, nil
    table.insert(found.jobs, record)
  end
  found.done = found.done + 1
  if call.is_full() then break end
end
return found
