-- `adapt`: a limit that finds the downstream's capacity.
--
-- It grows by half until the first overload. Then it is cut, climbs back to the value at which that
-- happened (the `knee`), lingers there, and probes beyond it ever faster, as TCP's CUBIC does.
--
-- Two kinds of refusal say nothing of the capacity. Strays come however slowly it calls, see
-- strays.lua. In an outage every call fails, so when calls are answered again it returns to where it was.
--
-- The limiter's `state.adapt` has the `value`, in units a second or as a count, and since the last
-- change: how many outcomes were `good` and `bad`, the units that the good ones `spent`, and whether
-- a Concurrency `was_full`. While no call is answered, `outage` has `since` when, how many `cuts` that
-- has brought, and the `value` and `knee` from before them. It stays while the limit `is_returning`.
local call = require('base.call')
local strays = require('limits.strays')
local adapt = { KEPT_FOR = 7200 * call.SECOND }
local now = call.now

local FIRST_ROUND, ROUND = 5, 20 -- Good outcomes between two steps up, before and after the first overload.
local LINGER = 8 -- Rounds that it takes to come back to the knee.
local PATIENCE = 20 -- After a pause, stay under the knee for this many times its length.
local CAUTION = 0.9 -- After a pause or a cluster of refusals, take the knee to be this much lower.
local FEW_ERRORS = 2 -- So many errors or slow jobs in one round are no sign of overload.
local IN_USE = 0.7 -- A rate binds if this share of it is used.
local SLOW_ROUND = 5 * call.SECOND -- Before the first overload, a slow rate's round ends after this long.
local NEAR = 4 -- From this round on, the value is within 2% of the knee.
local FIRST_CUT, NEXT_CUT = 0.85, 0.7
local OUTAGE_CUTS, SHORTEST_OUTAGE = 3, call.SECOND -- So many cuts and so long with no call answered.

-- Return the floor and the ceiling as values.
local function bounds(limiter)
  local ceiling, floor = limiter.ceiling, limiter.rule.declared.floor
  local highest = ceiling.period > 0 and ceiling.count / ceiling.period * 1e6 or ceiling.count
  if floor == 0 then floor = ceiling.period > 0 and highest / 100 or 1 end
  return math.min(floor, highest), highest
end

local function learnt(limiter)
  local floor, highest = bounds(limiter)
  local own = limiter.state.adapt
  if not own then
    own = { value = highest / 10, changed_at = 0, good = 0, bad = 0, spent = 0, rounds = 0, cuts = 0 }
    own.is_untried, own.is_uncut = true, true
  end
  -- It begins at a tenth of its ceiling, and until it has met an overload, at a tenth of a raised one too.
  local lowest = own.is_uncut and math.max(floor, highest / 10) or floor
  return own, math.min(highest, math.max(lowest, own.value)), floor, highest
end

-- Return the share of the ceiling that is allowed now.
function adapt.share(limiter)
  local _, value, _, highest = learnt(limiter)
  return value / highest
end

function adapt.note_start(limiter, cost)
  local own, limit = learnt(limiter), limiter.limit
  if own.changed_at == 0 then own.changed_at = now end
  -- It is full if another job like this one would have to wait, as it does for the reserve.
  own.was_full = own.was_full or (limiter.state.used or 0) + cost + (limit.reserve or 0) > limit.count or nil
  limiter.state.adapt = own
end

local function binds(limiter, own, value, started_at, spent)
  if limiter.limit.source ~= 'adapted' then return false end
  if limiter.algorithm.holds_permits then return own.was_full end
  local limit, began = limiter.limit, math.max(own.changed_at, own.resumes_at or 0)
  return spent >= IN_USE * value * (started_at - began) / 1e6 * limit.period / (limit.period + limit.margin)
end

-- A count that goes past the knee slows all the jobs that are running, so it probes half as often.
local function is_round_over(limiter, own, started_at)
  local holds_permits = limiter.algorithm.holds_permits
  if not own.knee then
    return own.good >= FIRST_ROUND or not holds_permits and started_at - own.changed_at >= SLOW_ROUND
  end
  return own.good >= (holds_permits and own.rounds > 0 and own.rounds < LINGER and 2 * ROUND or ROUND)
end

local function step_up(own, value)
  if not own.knee then return value * 1.5 end
  if now >= (own.wary_until or 0) or own.rounds < LINGER / 2 - 1 then own.rounds = own.rounds + 1 end
  -- Until strays were known of they counted as overload, so the knee may be far too low.
  if strays.note_round(own) then own.rounds = 3 * LINGER end
  if own.rounds >= 3 * LINGER then return value * 1.25 end
  return own.knee * (1 + 0.15 * (own.rounds / LINGER - 1) ^ 3)
end

-- Whether the value is one at which an overload is to be expected.
local function is_probing(own, value, highest)
  if own.outage and own.outage.is_returning then return false end
  if own.knee then return own.rounds >= NEAR end
  return value == highest
end

-- Note a cut, which may be the beginning of an outage.
local function note_unanswered(own, value)
  local outage = own.outage or { value = value, knee = own.knee, since = now, cuts = 0 }
  if outage.is_returning then -- It may have come back weaker, so each failed return aims lower.
    outage = { value = outage.value / 2, since = now, cuts = 0 }
  end
  own.outage, outage.cuts = outage, outage.cuts + 1
end

-- `is_well_over` says that the downstream's capacity is clearly below this value.
local function cut(own, value, floor, pause, is_well_over)
  local is_relapse = own.outage and own.outage.is_returning and value < FIRST_CUT * own.outage.value
  note_unanswered(own, value)
  own.is_uncut = nil
  own.cuts, own.knee, own.rounds = own.cuts + 1, is_well_over and CAUTION * value or value, 0
  own.wary_until, own.resumes_at = pause and now + PATIENCE * pause, pause and now + pause
  value = value * (own.cuts == 1 and FIRST_CUT or NEXT_CUT)
  -- A downstream that is down, is only half back, or has never answered, says nothing of its capacity.
  if value <= floor or is_relapse or own.is_untried and not pause then own.knee = nil end
  return value
end

-- A call has been answered. After an outage, return the next step back to where the limit was.
local function step_back(own, value)
  local outage = own.outage
  if not outage.is_returning then
    if outage.cuts < OUTAGE_CUTS or now - outage.since < SHORTEST_OUTAGE then
      own.outage = nil
      return nil
    end
    outage.is_returning, own.rounds, own.cuts, own.wary_until = true, 0, 0, nil
    own.knee = outage.knee and math.max(outage.knee, outage.value)
  end
  local target = own.knee and FIRST_CUT * own.knee or outage.value
  if value < target then return math.min(target, math.max(2 * value, target / 4)) end
end

-- These two return the next value, or nil if it is too soon for a change.
local function after_good(limiter, own, value, highest, outcome)
  own.good, own.spent, own.is_untried = own.good + 1, own.spent + outcome.cost, nil
  local back = own.outage and step_back(own, value)
  if back and value < highest then return back end
  if not is_round_over(limiter, own, outcome.started_at) then return nil end
  own.cuts, own.outage = 0, nil
  if binds(limiter, own, value, outcome.started_at, own.spent) then return step_up(own, value) end
  -- A slow round has so few jobs that one which fails for another reason would spoil it. So a near miss goes on.
  if own.good < FIRST_ROUND and binds(limiter, own, value, outcome.started_at, own.spent + outcome.cost) then
    return nil
  end
  return value
end

local function after_bad(limiter, own, value, floor, outcome)
  own.bad = own.bad + 1
  if outcome.kind ~= 'refused' and own.bad <= FEW_ERRORS then return nil end
  local in_force = limiter.algorithm.holds_permits and math.max(floor, math.floor(value)) or value
  local is_cluster = strays.note_cut(own)
  return cut(own, in_force, floor, outcome.pause, is_cluster or (outcome.pause or 0) > 0)
end

-- Learn from an outcome: its `kind` (good, strained or refused), `started_at`, `cost`, and the
-- `pause` that the downstream asked for. Return whether the limit was still above its floor for that
-- job, and whether the outcome was a stray refusal, which lowers nothing.
function adapt.observe(limiter, outcome)
  local own, value, floor, highest = learnt(limiter)
  limiter.state.adapt = own
  local is_good = outcome.kind == 'good'
  if is_good then strays.note_answer(own) end
  -- A job that started under an earlier value says nothing about the present one.
  if outcome.started_at < own.changed_at and (is_good or own.cuts > 0) then
    return value > floor or own.was_above_floor
  end
  if strays.explain(own, outcome, is_probing(own, value, highest)) then
    if not own.knee then own.good = 0 end -- It grows by half only after a clean round.
    return value > floor, true
  end
  local next_value
  if is_good then
    next_value = after_good(limiter, own, value, highest, outcome)
  else
    next_value = after_bad(limiter, own, value, floor, outcome)
  end
  if next_value then
    own.value, own.was_above_floor = math.min(highest, math.max(floor, next_value)), value > floor
    -- Jobs that started in this same microsecond did so under the old value too.
    own.changed_at, own.good, own.bad, own.spent, own.was_full = is_good and now or now + 1, 0, 0, 0, nil
  end
  return value > floor
end

return adapt
