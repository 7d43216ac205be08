-- Charge a caller outside a job. It is a job without a line, which keeps its first ticket.
--
-- In:  caller, demands, limits, term
--      patience  how much longer it will wait. If that cannot be enough, it leaves no earmark.
--      grace     how long an earmark outlasts the caller's next visit
--      rank      {priority, ticket}, from its last visit
-- Out: the receipt as a blob, and `leased` if the caller must renew and leave; or `invalid`; or
--      the `rule`, `key` and `retry_after` that block it, with `wait` and `rank` if it should return
local admission, rules, stats = use('admission'), use('rules'), use('stats')
local POLL = 100000 -- Nothing wakes a caller, so it asks at least this often.

for name, text in pairs(input.limits) do rules.offer(name, text, input.term) end
local needs = use('limiters').needs(input.demands)
local rank = input.rank or {0, meta.ticket + 1}
local caller = {id = input.caller, needs = needs, priority = rank[1], ticket = rank[2]}
local leased = false
for _, need in ipairs(needs) do
  leased = leased or need.limiter.algorithm.finish ~= nil
  -- It takes turns with the highest priority that it meets, so that neither starves the other.
  local mark = need.limiter.state.earmark
  if mark and mark.ends > now then caller.priority = math.min(caller.priority, mark.priority) end
end
if leased then use('holders').reap(true) end

local need, overridden = admission.too_costly(caller)
local blocker = need and {limiter = need.limiter, due = FOREVER} or admission.blocker(caller)
if not blocker then
  local receipt = admission.charge(caller)
  stats.count(input.demands, input.rank and 'started' or 'granted')
  if leased then
    use('holders').renew(input.caller, input.term)
    use('leases').grant(input.caller, '0', {receipt = receipt})
  end
  attach(cmsgpack.pack(receipt))
  return {leased = leased}
end

if not input.rank then stats.count(input.demands, 'arrived') end
if need and not overridden then
  stats.count(input.demands, 'invalid')
  return {invalid = use('endings').too_costly(need)}
end

local limiter = blocker.limiter
local unknown = blocker.why == 'limit' and limiter.algorithm.finish
local answer = {rule = limiter.rule.name, key = limiter.key, retry_after = not unknown and delay(blocker.due) or nil}
local hopeless = input.patience <= 0
for _, each in ipairs(needs) do
  hopeless = hopeless or (not each.limiter.algorithm.finish and each.wait > input.patience)
end
if hopeless then
  admission.give_up(caller)
  stats.count(input.demands, 'refused')
  return answer
end

local back = math.min(blocker.due, now + POLL)
if not input.rank then new_ticket() end
if blocker.due < FOREVER then
  admission.earmark(caller, blocker.due, back + input.grace)
else
  admission.give_up(caller)
end
answer.wait, answer.rank = delay(back), {caller.priority, caller.ticket}
return answer
