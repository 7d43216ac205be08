-- Everything that happens at a set time. A member of `timers` is a kind, a space and a subject.
local timers = {}
local key = prefix .. 'timers'
local MOST = 50

function timers.set(kind, subject, time)
  run('ZADD', key, time, kind .. ' ' .. subject)
  timers.soonest = timers.soonest and math.min(timers.soonest, time)
end

function timers.clear(kind, subject)
  run('ZREM', key, kind .. ' ' .. subject)
end

-- An action returns true if the rest should wait for the next call.
local actions = {}
local has_promoted = false

function actions.delay(id)
  local jobs = use('jobs')
  local job = jobs.get(id)
  local refusal = job.extra.refusable and use('depth').refusal(jobs.weigh(job))
  if not refusal then
    has_promoted = true
    use('backlog').promote(job)
  elseif has_promoted then -- Those ahead of it may not have to wait: let them start first.
    timers.set('delay', id, job.since)
    return true
  else
    use('endings').end_held(job, refusal)
  end
end

function actions.expiry(id)
  use('endings').end_held(use('jobs').get(id), {reason = 'expired'})
end

function actions.reservation(id)
  use('depth').unreserve(id)
end

function actions.pause(subject)
  local scope, paused = string.match(subject, '(%S+) (.*)')
  local pauses = use('pauses')
  if select(2, pauses.ends(scope, paused)) <= now then run('ZREM', pauses.key(scope), paused) end
end

function actions.override(subject)
  local name, overridden = string.match(subject, '(%S+) (.*)')
  local rules = use('rules')
  if run('HDEL', rules.overrides_key(name), overridden) == 1 then rules.changed(rules.get(name)) end
end

-- A limit changed at this time, so the jobs shelved until then get another look.
function actions.shelf(time)
  local backlog = use('backlog')
  local ids = run('ZRANGE', backlog.shelf, '-inf', time, 'BYSCORE', 'LIMIT', '0', MOST)
  for _, id in ipairs(ids) do
    local job = use('jobs').get(id)
    backlog.remove(job)
    backlog.insert(job)
  end
  if #ids == MOST then timers.set('shelf', time, now) end
  return #ids > 0
end

-- Carry out some of what is due, and note when the next is.
function timers.run()
  local stop = false
  for done = 0, MOST do
    local first = run('ZRANGE', key, '0', '0', 'WITHSCORES')
    timers.soonest = tonumber(first[2]) or FOREVER
    if timers.soonest > now or done == MOST or stop then return end
    run('ZREM', key, first[1])
    local kind, subject = string.match(first[1], '(%S+) (.*)')
    stop = actions[kind](subject)
  end
end

return timers
