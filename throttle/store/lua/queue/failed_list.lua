-- The failed jobs that the main partition keeps, with their indexes. queue/failed.lua says which, and for how long.
--
-- failed          a hash of records by id, which is the time at which each was kept. No two have the same.
-- failed_index    a sorted set in the order of its members: `<task> <reason> <key> <id>` for each of a job's keys
--                 and for all keys, and `#<task id> <id>`
-- failed_counts, failed_sizes   sorted sets of tasks, by their jobs and by the bytes of those
-- failed_oldest   a sorted set of tasks, by a time that none of their jobs is older than
-- failed_totals   a hash with the `bytes` of all, and the `last` id
--
-- A record has `task`, `reason`, `task_id`, `queue`, `priority`, `demands` ({rule, key, is hidden}), the `discard`
-- that describes its error, `extra` (`deliveries`, `sent` and `tags`), its `size`, and `message` as a job has it.
local call = require('base.call')
local db = require('base.db')
local messages = require('queue.messages')
local failed_list = { key = call.prefix .. 'failed' }
failed_list.REASONS = { 'exhausted', 'invalid', 'lost', 'rejected', 'failed' }
local run, prefix, integer = redis.call, call.prefix, call.integer
local index_key, totals_key = prefix .. 'failed_index', prefix .. 'failed_totals'
local counts_key, sizes_key, oldest_key = prefix .. 'failed_counts', prefix .. 'failed_sizes', prefix .. 'failed_oldest'
local ENTRY_BYTES = 100 -- About what Redis needs for a field or a member, beyond its text.

local function pack(record)
  return cmsgpack.pack(
    record.task,
    record.reason,
    record.task_id,
    record.queue,
    record.priority,
    record.demands,
    record.discard,
    record.extra,
    record.size,
    record.message
  )
end

function failed_list.unpack(id, packed)
  local task, reason, task_id, queue, priority, demands, discard, extra, size, message = cmsgpack.unpack(packed)
  call.bytes = call.bytes + #packed
  return {
    id = id,
    packed = packed,
    task = task,
    reason = reason,
    task_id = task_id,
    queue = queue,
    priority = priority,
    demands = demands,
    discard = discard,
    extra = extra,
    size = size,
    message = message,
  }
end

-- Return a record, or nil.
function failed_list.get(id)
  local packed = run('HGET', failed_list.key, id)
  return packed and failed_list.unpack(id, packed) or nil
end

local function stem_of(task, reason, key)
  return task .. ' ' .. reason .. ' ' .. key
end

local function members_of(record)
  local ending, seen = ' ' .. record.id, { [call.ALL] = true }
  local members = { '#' .. record.task_id .. ending, stem_of(record.task, record.reason, call.ALL) .. ending }
  for _, demand in ipairs(record.demands) do
    if not seen[demand[2]] then members[#members + 1] = stem_of(record.task, record.reason, demand[2]) .. ending end
    seen[demand[2]] = true
  end
  return members
end

local function add_to_score(key, task, change)
  local old = run('ZSCORE', key, task)
  local new = (old or 0) + change
  db.zset(key, task, new > 0 and integer(new), old)
  return new
end

local function count(record, sign)
  local bytes = run('HGET', totals_key, 'bytes')
  db.hset(totals_key, 'bytes', integer((bytes or 0) + sign * record.size), bytes)
  add_to_score(sizes_key, record.task, sign * record.size)
  return add_to_score(counts_key, record.task, sign)
end

function failed_list.is_indexed(record)
  for _, member in ipairs(members_of(record)) do
    if not run('ZSCORE', index_key, member) then return false end
  end
  return true
end

-- Add a record to the indexes and counts, unless it is there.
function failed_list.index(record)
  if failed_list.is_indexed(record) then return end
  for _, member in ipairs(members_of(record)) do
    db.zset(index_key, member, '0', false)
  end
  count(record, 1)
  local time, oldest = tonumber(record.id), run('ZSCORE', oldest_key, record.task)
  if not oldest or time < tonumber(oldest) then db.zset(oldest_key, record.task, record.id, oldest) end
  local last = run('HGET', totals_key, 'last')
  if not last or time > tonumber(last) then db.hset(totals_key, 'last', record.id, last) end
end

-- Return how many jobs there are, their bytes, and the last id that was given out.
function failed_list.totals()
  local keys = run('EXISTS', failed_list.key, index_key, totals_key, counts_key, sizes_key, oldest_key)
  if keys == 0 then return 0, 0, 0 end
  local bytes, last = unpack(run('HMGET', totals_key, 'bytes', 'last'))
  if keys < 6 or not (bytes and last) then call.damaged('a key of the failed jobs is missing') end
  return run('HLEN', failed_list.key), tonumber(bytes), tonumber(last)
end

function failed_list.add(record)
  record.id, record.size = integer(math.max(call.now, select(3, failed_list.totals()) + 1)), 0
  local length = #record.message
  messages.store(record)
  local size = #pack(record) + ENTRY_BYTES + (messages.are_apart(record) and length + ENTRY_BYTES or 0)
  for _, member in ipairs(members_of(record)) do
    size = size + #member + ENTRY_BYTES
  end
  record.size = size
  db.hset(failed_list.key, record.id, pack(record), false)
  failed_list.index(record)
end

function failed_list.remove(record)
  db.hset(failed_list.key, record.id, false, record.packed)
  if messages.are_apart(record) then messages.delete(record.id) end
  for _, member in ipairs(members_of(record)) do
    db.zset(index_key, member, false)
  end
  if count(record, -1) > 0 then return end
  db.zset(oldest_key, record.task, false)
  if run('EXISTS', failed_list.key) == 0 then db.delete(totals_key) end
end

-- Return up to `most` ids of the index's members that begin with `stem`, above one id and below another.
function failed_list.ids(stem, most, above, below, is_newest_first)
  local from, to = '(' .. stem .. ' ' .. (above or ''), '(' .. stem .. ' ' .. (below or '~')
  local found = is_newest_first and run('ZRANGE', index_key, to, from, 'BYLEX', 'REV', 'LIMIT', '0', most)
    or run('ZRANGE', index_key, from, to, 'BYLEX', 'LIMIT', '0', most)
  for i = 1, #found do
    found[i] = string.sub(found[i], #stem + 2)
  end
  return found
end

-- Return how many ids that would be, with no limit.
function failed_list.count(stem, above)
  return run('ZLEXCOUNT', index_key, '(' .. stem .. ' ' .. (above or ''), '(' .. stem .. ' ~')
end

-- Return how many jobs a task has, by reason.
function failed_list.counts_of(task)
  local counts, left = {}, tonumber(run('ZSCORE', counts_key, task)) or 0
  for _, reason in ipairs(failed_list.REASONS) do
    counts[reason] = failed_list.count(stem_of(task, reason, call.ALL))
    left = left - counts[reason]
  end
  if left ~= 0 then call.damaged('the failed jobs of a task are miscounted') end
  return counts
end

-- Return about `most` of the tasks that have failed jobs, and the cursor for more, if there are any.
function failed_list.tasks(cursor, most)
  local page, tasks = run('ZSCAN', counts_key, cursor, 'COUNT', most), {}
  for i = 1, #page[2], 2 do
    tasks[#tasks + 1] = page[2][i]
  end
  return tasks, page[1] ~= '0' and page[1] or nil
end

function failed_list.oldest_of(task)
  local oldest
  for _, reason in ipairs(failed_list.REASONS) do
    local id = failed_list.ids(stem_of(task, reason, call.ALL), '1')[1]
    if id and (not oldest or tonumber(id) < tonumber(oldest)) then oldest = id end
  end
  return oldest and failed_list.get(oldest) or call.damaged('a failed job is missing')
end

-- Return the task that has the most jobs, or the most bytes.
function failed_list.largest_task(by_bytes)
  return run('ZRANGE', by_bytes and sizes_key or counts_key, '-1', '-1')[1]
end

-- Return the task that may have the oldest job, and a time that no job is older than.
function failed_list.earliest()
  local first = run('ZRANGE', oldest_key, '0', '0', 'WITHSCORES')
  return first[1], tonumber(first[2])
end

-- A record has been found to be its task's oldest.
function failed_list.note_oldest(record)
  db.zset(oldest_key, record.task, record.id)
end

return failed_list
