-- Reserve a place under `max_waiting` for a job that is about to be sent.
-- In:  reservation, task, priority, demands, limits, and `last_try` if a refusal is final
-- Out: verdict, if there is no place
local admission, depth = use('admission'), use('depth')
if depth.is_reserved(input.reservation) then return end
use('rules').introduce(input.limits)
use('timers').run()

local job = {
  needs = use('limiters').needs(input.demands), scope = 'task|' .. input.task,
  priority = input.priority, ticket = meta.ticket + 1,
}
local need, overridden = admission.too_costly(job)
local verdict = need and not overridden and use('endings').too_costly(need) or depth.refusal(job)
if not verdict then
  depth.reserve(input.reservation, input.demands)
elseif input.last_try or verdict.reason == 'invalid' then
  use('stats').count(input.demands, 'arrived')
  use('stats').count(input.demands, verdict.reason)
end
return {verdict = verdict}
