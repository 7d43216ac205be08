-- Tells an adaptive limit's stray refusals, which come however slowly it calls, from an overload.
--
-- Well under the knee, only a cluster of refusals is an overload. Lone ones there prove to be strays
-- once the limit has climbed past them unharmed, and so their share is learnt. Where the limit probes
-- for more, an overload is anything beyond that share: with no strays, that is the first refusal.
--
-- `state.adapt.strays` has the `calls` and `refusals` that give the share, a `trial` with those since
-- the last cut, the recent `excess` of refusals, and whether any call `was_answered` since that cut.
local strays = {}

local CLUSTER, CLUSTER_SHARE = 2.4, 0.07 -- A cluster is so many refusals beyond this share of the calls.
local DOUBT = 10 -- For so many calls after a cluster, a refusal means that the cut was too small.
local ALLOWANCE = 1.5 -- So many times the learnt share are let pass,
local MOST_EXCESS, EXCESS_BY_SHARE = 3, 250 -- and a few more, for bad luck.
local TRIAL_ROUNDS, PROVEN_ROUND = 2, 4 -- A trial counts so many rounds after a cut, and holds at this one.
local PRIOR_CALLS = 40 -- Clean calls that are assumed, so that one refusal does not make a large share.
local MEMORY = 0.85 -- The weight that earlier trials keep beside a new one.
local FADING = 0.9999 -- The share fades with each call, so that it is measured again now and then.

local function of(own)
  own.strays = own.strays or { calls = 0, refusals = 0, excess = 0 }
  return own.strays
end

-- Return the share of calls that may be refused, and how many more may be.
local function tolerance(seen)
  local share = seen.refusals / (seen.calls + PRIOR_CALLS)
  return ALLOWANCE * share, math.min(MOST_EXCESS, EXCESS_BY_SHARE * share)
end

local function is_in_doubt(trial)
  return trial and trial.follows_cluster and trial.calls <= DOUBT
end

function strays.note_answer(own)
  of(own).was_answered = true
end

-- Count an outcome. Return whether it is a refusal that says nothing of the limit.
-- One with a pause never is: the downstream has said that we are too fast.
function strays.explain(own, outcome, is_probing)
  local seen, refused = of(own), outcome.kind == 'refused' and 1 or 0
  local trial = seen.trial
  if trial and own.rounds < TRIAL_ROUNDS then
    trial.calls, trial.refusals = trial.calls + 1, trial.refusals + refused
  end
  seen.refusals = seen.refusals * FADING
  local expected, most = tolerance(seen)
  if not (is_probing or is_in_doubt(trial)) then
    expected, most = math.max(expected, CLUSTER_SHARE), math.max(most, CLUSTER)
  end
  seen.excess = math.max(0, seen.excess + refused - expected)
  return refused == 1 and not outcome.pause and seen.was_answered and seen.excess <= most
end

-- Return whether a cluster brought the cut about: more refusals than it takes where the limit probes.
function strays.note_cut(own)
  local seen = of(own)
  local is_cluster = is_in_doubt(seen.trial) or seen.excess > select(2, tolerance(seen)) + 1
  seen.trial, seen.excess, seen.was_answered = { calls = 0, refusals = 0, follows_cluster = is_cluster }, 0, false
  return is_cluster
end

-- Call this when `own.rounds` has grown. Return true if that proves the first strays.
function strays.note_round(own)
  local seen = of(own)
  local trial, were_known = seen.trial, seen.refusals >= 0.5
  if not trial or own.rounds < PROVEN_ROUND then return false end
  seen.calls, seen.refusals = MEMORY * seen.calls + trial.calls, MEMORY * seen.refusals + trial.refusals
  seen.trial = nil
  return trial.refusals > 0 and not were_known
end

return strays
