-- A job's Celery message, which only Python reads.
--
-- A script copies every byte that it reads. So a large message is stored apart from its job's record,
-- as `message:<job id>`, and stays there while the job is looked at, leased and returned. The job's
-- `message` is then APART. The same goes for its standby's, whose key ends in a plus.
-- A small message is left in the record, where it takes less memory and no command of its own.
local call = require('base.call')
local db = require('base.db')
local messages = {}
local APART, LARGEST_IN_RECORD = true, 1024

local function key_of(id, is_standby)
  return call.prefix .. 'message:' .. id .. (is_standby and '+' or '')
end

local function read(key)
  local message = redis.call('GET', key) or call.damaged('a message is missing')
  call.bytes = call.bytes + #message
  return message
end

local function store(record, id, is_standby)
  if record.message ~= APART and #record.message > LARGEST_IN_RECORD then
    db.set(key_of(id, is_standby), record.message, nil, false)
    record.message = APART
  end
end

local function take(record, id, is_standby)
  if record.message == APART then
    record.message = read(key_of(id, is_standby))
    db.delete(key_of(id, is_standby))
  end
end

-- Put a new checkpoint (see workers/checkpoints.lua) in front of the message, in place of any that is there.
local function add_checkpoint(job)
  local old_end = string.sub(job.message, 1, 1) == 'c' and string.find(job.message, '\n', 1, true) or 0
  job.message = 'c' .. job.extra.checkpoint .. '\n' .. string.sub(job.message, old_end + 1)
  job.extra.checkpoint = nil
end

function messages.read(job)
  return job.message == APART and read(key_of(job.id)) or job.message
end

function messages.size(job)
  return job.message == APART and redis.call('STRLEN', key_of(job.id)) or #job.message
end

-- Store a job's large messages apart, unless they are already.
function messages.store(job)
  store(job, job.id)
  if job.extra.standby then store(job.extra.standby, job.id, true) end
end

-- Take a job's messages out of the store and into the job, which is about to end or to get another id.
function messages.take(job)
  job.is_changed = true
  take(job, job.id)
  if job.extra.checkpoint then add_checkpoint(job) end
  if job.extra.standby then take(job.extra.standby, job.id, true) end
end

function messages.are_apart(job)
  return job.message == APART or job.extra.standby ~= nil and job.extra.standby.message == APART
end

-- Delete a job's messages without reading them.
function messages.delete(id)
  db.delete(key_of(id))
  db.delete(key_of(id, true))
end

-- Return whether a job still has its message, as it may not after an eviction. It forgets a standby
-- that has lost its own.
function messages.survive(job)
  local standby = job.extra.standby
  if standby and standby.message == APART and redis.call('EXISTS', key_of(job.id, true)) == 0 then
    job.extra.standby = nil
  end
  return job.message ~= APART or redis.call('EXISTS', key_of(job.id)) == 1
end

return messages
