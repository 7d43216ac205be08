-- A lane's lines, and the indexes of them.
--
-- `line:<lane>|<line>` orders a line's jobs by their `position`, which is a time in the past. Delayed
-- ones stand behind them by when they are due, and those set aside last. `heads:<lane>` has every line
-- by its first job's score, and `keys:<lane>` finds the lines of a key.
local call = require('base.call')
local db = require('base.db')
local jobs = require('queue.jobs')
local lines = {}
local run, prefix, integer = redis.call, call.prefix, call.integer

local function key_of(lane, line)
  return prefix .. 'line:' .. lane.id .. '|' .. line
end
lines.key = key_of

local function index_keys(job, score)
  for _, demand in ipairs(job.demands) do
    if demand.key ~= call.ALL then
      db.zset(prefix .. 'keys:' .. job.lane.id, demand.rule .. '|' .. demand.key .. '|' .. job.line, score)
    end
  end
end

-- Return a line's first job. The ids and times of its first two are kept on the
-- lane, for `remove` and the next `first`.
function lines.first(lane, line)
  local front = lane.front
  if not (front and front.line == line) then
    front = run('ZRANGE', key_of(lane, line), '0', '1', 'WITHSCORES')
    if not front[1] then call.damaged('a line is missing') end
    front.line, front.is_whole, lane.front = line, not front[3], front
  end
  return jobs.need(front[1])
end

-- Return the score of a line's first job, or nil if it has none. The job is due if that has passed.
function lines.head(lane, line)
  return tonumber(run('ZSCORE', lane.heads, line))
end

-- Add a job, or if it `is_listed`, move it forward. `head` is what `lines.head` gave before.
function lines.add(job, time, head, is_listed)
  local lane, score = job.lane, integer(time)
  if is_listed then
    db.zset(key_of(lane, job.line), job.id, score)
  else
    db.zset(key_of(lane, job.line), job.id, score, false)
  end
  if not head or time < head then db.zset(lane.heads, job.line, score, head and integer(head) or false) end
  if not head then index_keys(job, '0') end
  lane.front = nil
end

-- Return the score of the line's first job now, or nil if it has none left.
function lines.remove(job)
  local lane, line, front = job.lane, job.line, job.lane.front
  local key = key_of(lane, line)
  local head, old_head
  if front and front[1] == job.id and (front[3] or front.is_whole) then
    head, old_head = front[4], front[2]
    db.zset(key, job.id, false, old_head)
    lane.front = head and { front[3], head, line = line }
  else
    db.zset(key, job.id, false)
    head, lane.front = run('ZRANGE', key, '0', '0', 'WITHSCORES')[2], nil
  end
  db.zset(lane.heads, line, head or false, old_head)
  if not head then index_keys(job, false) end
  return tonumber(head)
end

-- Return up to `count` of a line's jobs, from position `from`. Once the call has read enough bytes,
-- it returns no more.
function lines.read(lane, line, count, from)
  local found = {}
  from = from or 0
  for i, id in ipairs(run('ZRANGE', key_of(lane, line), integer(from), integer(from + count - 1))) do
    if call.is_full() then break end
    found[i] = jobs.need(id)
  end
  return found
end

-- Return up to `count` of a lane's lines that have one rule's key, in order of name, past `after`.
function lines.of_key(lane, name, key, count, after)
  local stem = name .. '|' .. key .. '|'
  local found = run(
    'ZRANGE',
    prefix .. 'keys:' .. lane.id,
    '(' .. stem .. (after or ''),
    '(' .. stem .. '\255',
    'BYLEX',
    'LIMIT',
    '0',
    count
  )
  for i, member in ipairs(found) do
    found[i] = string.sub(member, #stem + 1)
  end
  return found
end

return lines
