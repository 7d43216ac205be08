-- A job that others have merged into may be revoked, or expire. So that their work is not lost with it,
-- it keeps one of them as its `standby`, which then takes its place.
--
-- Under keep="first" that is the repeat which expires last. Under keep="last" a revoke means the newest
-- job and so all that it replaced, and an older job stands by only if it expires later.
local call = require('base.call')
local jobs = require('queue.jobs')
local messages = require('queue.messages')
local standbys = {}

local function expiry(job)
  return job.extra.expires or call.FOREVER
end

local function describe(job)
  local extra = job.extra
  return {
    task_id = job.task_id,
    message = job.message,
    sent = job.sent,
    lane = job.lane.id,
    costs = job.costs,
    extra = { expires = extra.expires, tags = extra.tags, sizes = extra.sizes, origin = extra.origin },
  }
end

-- Choose the standby of the job that is `kept`, now that another has `merged` into it.
function standbys.choose(kept, merged, keeps_first)
  messages.take(kept)
  messages.take(merged)
  local best = kept.extra.standby
  for _, other in ipairs({ describe(merged), merged.extra.standby }) do
    local is_of_use = other.task_id ~= kept.task_id and (keeps_first or expiry(other) > expiry(kept))
    if is_of_use and (not best or expiry(other) > expiry(best)) then
      best, other.after_revoke = other, keeps_first
    end
  end
  kept.extra.standby, merged.extra.standby = best, nil
end

-- Return the job that takes the place of one which ends for this reason, or nil.
function standbys.successor(job, reason)
  local standby, own = job.extra.standby, job.extra
  if not standby or expiry(standby) <= call.now then return nil end
  if not (reason == 'expired' or reason == 'revoked' and standby.after_revoke) then return nil end
  messages.take(job)
  local extra, costs = standby.extra, standby.costs
  if standby.lane ~= job.lane.id then -- A deploy has changed the rules that these were for.
    costs, extra.sizes = job.costs, own.sizes
  end
  for _, name in ipairs({ 'unique', 'singleton', 'first_at', 'weight', 'kept', 'accepted', 'refusable' }) do
    extra[name] = own[name]
  end
  local successor = jobs.new(job.id, standby.task_id, job.since, extra, standby.message, standby.sent, job.position)
  return jobs.place(successor, job.lane, job.line, costs)
end

return standbys
