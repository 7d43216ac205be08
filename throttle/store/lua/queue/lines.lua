-- A lane's lines, and the indexes of them.
--
-- A job's score in its line is its `position`, which is a time in the past. Delayed jobs stand behind
-- the others by when they are due, and those that are oversized or locked out last.
--
-- heads:<lane>        every line, by its first job's score
-- names:<lane>        every line, in order of name. The id of a line's only job follows its name.
-- line:<lane>|<line>  a line's jobs, from when it gets a second until it is empty
-- keys:<lane>         `<rule>|<key>|<line>`, for each key that the line's name does not begin with
local call = require('base.call')
local db = require('base.db')
local jobs = require('queue.jobs')
local lines = {}
local run, prefix, integer = redis.call, call.prefix, call.integer

local function key_of(lane, line)
  return prefix .. 'line:' .. lane.id .. '|' .. line
end

local function names_of(lane)
  return prefix .. 'names:' .. lane.id
end

-- Return the index that finds the lines of a rule's keys, and what stands before the key in its members.
local function key_index(lane, name)
  local keyed = {}
  for _, rule in ipairs(lane.rules) do
    keyed[#keyed + 1] = rule[2] and rule[1] or nil
  end
  local leads = not lane.fair and keyed[1] == name
  for i = 2, #keyed do
    leads = leads and keyed[i] ~= name
  end
  if leads then return names_of(lane), '|' end
  return prefix .. 'keys:' .. lane.id, name .. '|'
end

local function index_keys(job, score)
  for _, demand in ipairs(job.lane.keyed and job.demands or {}) do
    local index, stem = key_index(job.lane, demand.rule)
    if demand.key ~= call.ALL and stem ~= '|' then db.zset(index, stem .. demand.key .. '|' .. job.line, score) end
  end
end

-- Return up to `count` members of an index that begin with `stem`, past those that begin with `after`.
local function starting_with(index, stem, count, after)
  local from = after and '(' .. after .. '\255' or '[' .. stem
  return run('ZRANGE', index, from, '(' .. stem .. '\255', 'BYLEX', 'LIMIT', '0', count)
end

-- Return the id of the job in a line that has no set of its own, or nil.
local function only_job(lane, line)
  local listed = starting_with(names_of(lane), line, '1')[1]
  return listed and listed ~= line and string.sub(listed, #line + 1) or nil
end

-- Return the ids and scores, in one list, of up to `count` jobs from place `from`, which counts from 0.
-- The second result says that the line has no set of its own.
function lines.entries(lane, line, from, count)
  local found = run('ZRANGE', key_of(lane, line), integer(from), integer(from + count - 1), 'WITHSCORES')
  local id = not found[1] and from == 0 and only_job(lane, line)
  local score = id and run('ZSCORE', lane.heads, line)
  if score then return { id, score }, true end
  return found
end

function lines.length(lane, line)
  local length = run('ZCARD', key_of(lane, line))
  return length == 0 and only_job(lane, line) and 1 or length
end

-- Return how many of a line's jobs have a score of at most `time`.
function lines.count_until(lane, line, time)
  local count = run('ZCOUNT', key_of(lane, line), '-inf', integer(time))
  return count == 0 and (lines.head(lane, line) or math.huge) <= time and 1 or count
end

-- Return a job's place in a line, from 0, or nil if it is not there.
function lines.rank(lane, line, id)
  return run('ZRANK', key_of(lane, line), id) or only_job(lane, line) == id and 0 or nil
end

function lines.is_listed(lane, line)
  return starting_with(names_of(lane), line, '1')[1] ~= nil
end

-- Return a line's first job. The ids and scores of its first two are kept on the lane, for `remove`
-- and the next `first`.
function lines.first(lane, line)
  local front = lane.front
  if not (front and front.line == line) then
    local found, is_alone = lines.entries(lane, line, 0, 2)
    if not found[1] then call.damaged('a line is missing') end
    front = { line = line, id = found[1], score = found[2], next_id = found[3], next_score = found[4] }
    front.is_last, lane.front = not found[3], front
    if is_alone then front.is_alone = true end
  end
  return jobs.need(front.id)
end

-- Return the score of a line's first job, or nil if it has none. The job is due if that has passed.
function lines.head(lane, line)
  return tonumber(run('ZSCORE', lane.heads, line))
end

-- Add a job to a line that has one already, or move it there.
local function add_to_set(job, score, head, is_listed)
  local lane, line = job.lane, job.line
  local key = key_of(lane, line)
  if run('EXISTS', key) == 0 then
    local other = only_job(lane, line) or call.damaged('a line is missing')
    if other == job.id then return end
    db.zset(key, other, integer(head), false)
    db.zset(names_of(lane), line .. other, false, '0')
    db.zset(names_of(lane), line, '0', false)
  end
  db.zset(key, job.id, score, is_listed and run('ZSCORE', key, job.id) or false)
end

-- Add a job, or if it `is_listed`, move it forward. `head` is what `lines.head` gave before.
function lines.add(job, time, head, is_listed)
  local lane, score = job.lane, integer(time)
  if head then
    add_to_set(job, score, head, is_listed)
  else
    db.zset(names_of(lane), job.line .. job.id, '0', false)
    index_keys(job, '0')
  end
  if not head or time < head then db.zset(lane.heads, job.line, score, head and integer(head) or false) end
  lane.front = nil
end

-- Take a job out of its line's set. Return the scores of the line's first job after that, and if it is
-- known, before. The third result says that the line had no set.
local function remove_from_set(job)
  local lane, line, front = job.lane, job.line, job.lane.front
  local key = key_of(lane, line)
  lane.front = nil
  if front and front.id == job.id and (front.next_id or front.is_last) then
    if not front.is_alone then db.zset(key, job.id, false, front.score) end
    lane.front = front.next_id and { line = line, id = front.next_id, score = front.next_score }
    return front.next_score, front.score, front.is_alone
  end
  local score = run('ZSCORE', key, job.id)
  if not score and only_job(lane, line) ~= job.id then call.damaged('a held job is in no line') end
  db.zset(key, job.id, false, score)
  return run('ZRANGE', key, '0', '0', 'WITHSCORES')[2], nil, not score
end

-- Return the score of the line's first job now, or nil if it has none left.
function lines.remove(job)
  local head, old_head, was_alone = remove_from_set(job)
  db.zset(job.lane.heads, job.line, head or false, old_head)
  if head then return tonumber(head) end
  db.zset(names_of(job.lane), was_alone and job.line .. job.id or job.line, false, '0')
  index_keys(job, false)
end

-- Take out some jobs of one line that are not its first. Each has its `score`.
function lines.remove_behind(others)
  local lane, ids, scores = others[1].lane, {}, {}
  for i = 1, #others do
    ids[i], scores[i] = others[i].id, others[i].score
  end
  db.zrem_all(key_of(lane, others[1].line), ids, scores)
  lane.front = nil
end

-- Return up to `count` of a line's jobs, from place `from`. Once the call has read enough bytes,
-- it returns no more.
function lines.read(lane, line, count, from)
  local found, entries = {}, count > 0 and lines.entries(lane, line, from or 0, count) or {}
  for i = 1, #entries, 2 do
    if call.is_full() then break end
    found[#found + 1] = jobs.need(entries[i])
  end
  return found
end

-- Return up to `count` of a lane's lines that have one rule's key, in order of name, past `after`.
function lines.of_key(lane, name, key, count, after)
  local index, stem = key_index(lane, name)
  local before_line = stem == '|' and '' or stem .. key .. '|'
  local found = starting_with(index, stem .. key .. '|', count, after and before_line .. after)
  for i, member in ipairs(found) do
    found[i] = string.match(member, '.*|', #before_line + 1)
  end
  return found
end

-- Return a rule's first key in a lane that begins with `start` and comes past `after`, or nil.
function lines.next_key(lane, name, start, after)
  local index, stem = key_index(lane, name)
  local member = starting_with(index, stem .. start, '1', after and stem .. after .. '|')[1]
  return member and string.match(member, '[^|]*', #stem + 1)
end

return lines
