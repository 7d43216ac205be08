-- Pauses as store/admin/pauses.py reads them: `key`, `task`, when one `ends`, whether it is `automatic`, and
-- if that is known `by` whom, for what `reason` and `since` when.
local call = require('base.call')
local failing = require('limits.failing')
local limiters = require('limits.limiters')
local pause_notes = require('limits.pause_notes')
local pauses = require('limits.pauses')
local phases = require('limits.phases')
local pause_reports = {}
local ALL = call.ALL

local function report(key, ends, note)
  local since = note.since and call.integer(note.since)
  return { key = key, ends = call.delay(ends), by = note.by, reason = note.reason, since = since }
end

function pause_reports.describe(scope, key, ends)
  local kind, name = string.match(scope, '(%a+)|(.*)')
  local is_back_off = kind == 'rule' and tonumber(redis.call('ZSCORE', pauses.back_offs_key(scope), key)) == ends
  local found
  if is_back_off then
    local limiter = limiters.get(name, key)
    local run = limiter and failing.run(limiter) or {}
    found = report(key, ends, { by = 'back-off', reason = run.cause, since = run.since })
  else
    found = report(key, ends, pause_notes.get(scope, key, ends) or {})
  end
  found.task, found.automatic = kind == 'task' and name or nil, is_back_off
  return found
end

-- Return the pause that holds a weighed job longest, if any does. It has its `rule`, unless it is a task's.
function pause_reports.of_job(job)
  local found, latest = nil, call.now
  local function look(scope, key, rule)
    local _, ends = pauses.ends(scope, key)
    if ends <= latest then return end
    found, latest = pause_reports.describe(scope, key, ends), ends
    found.rule = rule
  end
  look(job.scope, ALL)
  for _, need in ipairs(job.needs) do
    local limiter = need.limiter
    look(limiter.scope, ALL, limiter.rule.name)
    look(limiter.scope, limiter.key, limiter.rule.name)
    look(job.scope, limiter.key)
    if (limiter.paused_until or 0) > latest then
      latest = limiter.paused_until
      found = report(ALL, latest, { by = 'schedule', since = phases.current(limiter.rule).starts })
      found.rule, found.automatic = limiter.rule.name, false
    end
  end
  return found
end

return pause_reports
