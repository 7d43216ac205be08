-- Held jobs, in their lines.
--
-- `line:<lane>|<line>` orders a line's jobs by when they are due, so delayed ones stand at its end
-- and shelved ones last. `heads:<lane>` has every line by its first job's time, and `keys:<lane>`
-- finds the lines of a key. A line is in the turns or a siding while its first job is due.
local depth, jobs, lanes, lookup = use('depth'), use('jobs'), use('lanes'), use('lookup')
local sidings, stats, timers, turns = use('sidings'), use('stats'), use('timers'), use('turns')
local backlog = {shelf = prefix .. 'shelf'}

function backlog.line_key(lane, line)
  return prefix .. 'line:' .. lane.id .. '|' .. line
end

local function index_keys(job, command)
  for _, demand in ipairs(job.demands) do
    if demand[2] ~= ALL then
      local key, member = prefix .. 'keys:' .. job.lane.id, demand[1] .. '|' .. demand[2] .. '|' .. job.line
      if command == 'ZADD' then run(command, key, '0', member) else run(command, key, member) end
    end
  end
end

-- Hold a job. One that comes back `early` puts its line where it stood when the job first came.
function backlog.insert(job, early)
  local lane, extra = job.lane, job.extra
  local due = extra.shelved and FOREVER or job.since
  extra.delayed = job.since > now or nil
  local head = tonumber(run('ZSCORE', lane.heads, job.line))
  if head and head <= now and (due < head or early) then
    -- What was saved for the line's first job would block this one, which may go ahead of it.
    use('admission').give_up(jobs.weigh(backlog.read(lane, job.line, 1)[1]))
    sidings.recheck(lane, job.line)
  end
  lookup.add(job)
  run('HSET', jobs.key, job.id, jobs.pack(job))
  run('ZADD', backlog.line_key(lane, job.line), integer(due), job.id)
  if not head or due < head then run('ZADD', lane.heads, integer(due), job.line) end
  if not head then index_keys(job, 'ZADD') end
  lanes.count(lane, 1)
  stats.count(job.demands, 'held')
  if extra.expires then timers.set('expiry', job.id, extra.expires) end
  if extra.shelved then run('ZADD', backlog.shelf, now, job.id) end
  if extra.delayed then timers.set('delay', job.id, job.since) else depth.count(job, 1) end

  if early or not head or head > now then
    if due <= now and not sidings.is_parked(lane, job.line) then
      turns.add(lane.turns, job.line, early and tonumber(job.id, 16) or new_ticket())
    end
    use('alarms').set(lane.queue, due)
  end
end

-- Take a job out. Return whether its line still has one that is due.
local function take(job)
  local lane, extra = job.lane, job.extra
  local key = backlog.line_key(lane, job.line)
  run('HDEL', jobs.key, job.id)
  run('ZREM', key, job.id)
  lookup.remove(job)
  lanes.count(lane, -1)
  stats.count(job.demands, 'held', -1)
  if extra.expires then timers.clear('expiry', job.id) end
  if extra.shelved then run('ZREM', backlog.shelf, job.id) end
  if extra.delayed then timers.clear('delay', job.id) else depth.count(job, -1) end
  extra.shelved = nil

  local head = run('ZRANGE', key, '0', '0', 'WITHSCORES')[2]
  if head then
    run('ZADD', lane.heads, head, job.line)
  else
    run('ZREM', lane.heads, job.line)
    index_keys(job, 'ZREM')
  end
  return head and tonumber(head) <= now
end

-- Take a line's first job to start it, and send the line and its group to the back.
function backlog.pop(job)
  local lane = job.lane
  if take(job) then turns.rotate(lane.turns, job.line) else turns.remove(lane.turns, job.line, true) end
  sidings.unpark(lane, job.line)
end

-- Take out a job that will not start now, wherever it stands. Its line keeps its turn.
function backlog.remove(job)
  local lane = job.lane
  if not take(job) then
    turns.remove(lane.turns, job.line)
    sidings.unpark(lane, job.line)
  elseif not sidings.recheck(lane, job.line) then
    turns.add(lane.turns, job.line, new_ticket())
  end
  use('admission').give_up(jobs.weigh(job))
  use('alarms').set(lane.queue, now)
end

-- A delayed job is due. Its line may have had nothing else that was.
function backlog.promote(job)
  local lane = job.lane
  job.extra.delayed, job.extra.refusable = nil, nil
  run('HSET', jobs.key, job.id, jobs.pack(job))
  depth.count(job, 1)
  if not sidings.is_parked(lane, job.line) then turns.add(lane.turns, job.line, new_ticket()) end
  use('alarms').set(lane.queue, now)
end

-- Set aside a job that is too costly for an override, until a limit changes.
function backlog.shelve(job)
  backlog.remove(job)
  job.extra.shelved = true
  backlog.insert(job)
end

-- Return up to `count` of a line's jobs, from position `from`.
function backlog.read(lane, line, count, from)
  from = from or 0
  local found = run('ZRANGE', backlog.line_key(lane, line), integer(from), integer(from + count - 1))
  for i, id in ipairs(found) do found[i] = jobs.get(id) end
  return found
end

-- Return up to `count` of a lane's lines that have one rule's key, in order of name, past `after`.
function backlog.lines_of_key(lane, name, key, count, after)
  local stem = name .. '|' .. key .. '|'
  local found = run('ZRANGE', prefix .. 'keys:' .. lane.id, '(' .. stem .. (after or ''),
    '(' .. stem .. '\255', 'BYLEX', 'LIMIT', '0', count)
  for i, member in ipairs(found) do found[i] = string.sub(member, #stem + 1) end
  return found
end

return backlog
