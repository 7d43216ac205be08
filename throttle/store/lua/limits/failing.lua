-- A limiter's run of RetryAfters, which ends when a job that started during it succeeds or saves a checkpoint.
--
-- `state.failing` has `since` when, the latest `cause`, and when the run is forgotten (`ends`). It also counts
-- `rounds`: jobs that were already running at the `latest` refusal make no new one.
local call = require('base.call')
local failing = {}
local now = call.now
local KEPT_FOR = 600 * call.SECOND -- After the last pause has ended, or the limiter is idle.

function failing.run(limiter)
  local run = limiter.state.failing
  return run and run.ends > now and run or nil
end

-- `outcome` is as in feedback.lua.
function failing.refused(limiter, outcome)
  local run = failing.run(limiter) or { since = now, rounds = 0, latest = 0, ends = 0 }
  if outcome.started_at >= run.latest then
    run.rounds, run.latest = run.rounds + 1, now
  end
  local idle_at = limiter.algorithm.holds_permits and now or limiter.algorithm.idle_at(limiter)
  run.cause, run.ends = outcome.cause, math.max(run.ends, now + outcome.pause + KEPT_FOR, idle_at + KEPT_FOR)
  limiter.state.failing = run
end

return failing
