-- Saves a blocked job's cost on its limiters, so that worse-ranked jobs cannot take it.
--
-- A reservation has the `job`, its `cost` and rank, `since` when it has stood, when this limiter
-- is `ready` for it, and when it `ends`.
local admission = require('limits.admission')
local call = require('base.call')
local limiters = require('limits.limiters')
local pools = require('limits.pools')
local reservations = {}
local now = call.now

-- Reserve for a job that is due at `due`, until `ends`, on each limiter where that is worthwhile.
-- With `only`, leave the other limiters alone.
function reservations.make(job, due, ends, only)
  if job.choice then pools.keep_one_reservation(job, true) end
  for i = 1, #job.needs do
    local need = job.needs[i]
    local limiter = need.limiter
    local own, rival = admission.reservation(limiter, job)
    local since = own and own.since or now
    local ready = need.wait > 0 and now + need.wait or own and own.ready or now
    -- A limiter stands idle for a job no longer than the job waited for it. Without idling, a job
    -- that needs two saturated rules starves; without the bound, a long block elsewhere wastes it.
    if not rival and due - ready <= ready - since and due < call.FOREVER and (only or limiter) == limiter then
      local replaced = limiter.state.reservation
      limiter.state.reservation = {
        job = admission.saver(limiter, job),
        cost = need.cost,
        priority = job.priority,
        ticket = job.ticket,
        queue = job.queue_order and job.lane.queue,
        since = since,
        ready = ready,
        ends = ends,
        is_caller = job.is_caller,
        is_contested = replaced and replaced.ends > now and (not own or own.is_contested) or nil,
      }
      limiters.touch(limiter)
    elseif own then
      limiter.state.reservation = nil
      limiters.touch(limiter)
    end
  end
end

-- The job will not come for what was saved.
function reservations.cancel(job)
  if job.choice then pools.keep_one_reservation(job) end
  limiters.stop_saving(job.needs, job.id)
end

return reservations
