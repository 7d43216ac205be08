-- Keeps pauses in force through a deploy.
--
-- When a deploy changes a key's selector, nobody can tell what a paused key has become, except from the
-- jobs that it holds. So the pause becomes dormant, in `dormant:<scope>`, where `status` does not show it:
-- it passes to the new key of each of its jobs that is filed again, and is itself in force again if a job
-- turns out to have the old key. `carried:<scope>` has the old keys that have passed on, and each
-- `<old key>|<new key>`, so that a job which comes late does not undo a resume.
local call = require('base.call')
local db = require('base.db')
local pauses = require('limits.pauses')

local pause_transfer = {}
local run, now, ALL, integer = redis.call, call.now, call.ALL, call.integer

-- Replace a sorted set with the result of ZUNIONSTORE or ZDIFFSTORE.
local function store(target, command, ...)
  local draft = KEYS[1] .. ':draft'
  local size = run(command, draft, ...)
  db.undo_with('DEL', draft)
  db.delete(target)
  if size > 0 then db.rename(draft, target) end
end

-- Add the pauses of single keys in one sorted set to another, of this scope.
local function add_keys(source, target, scope)
  if run('EXISTS', source) == 0 then return end
  local whole = run('ZSCORE', target, ALL)
  store(target, 'ZUNIONSTORE', 2, source, target, 'AGGREGATE', 'MAX')
  db.zset(target, ALL, whole)
  local last = run('ZREVRANGEBYSCORE', target, '(' .. integer(call.FOREVER), '-inf', 'LIMIT', 0, 1, 'WITHSCORES')
  if last[1] then pauses.expire_at(scope, tonumber(last[2])) end
  pauses.changed(scope)
end

-- Forget the dormant pauses that an earlier deploy has passed on.
local function forget_carried(scope)
  local dormant, carried = pauses.dormant_key(scope), pauses.carried_key(scope)
  if run('EXISTS', carried) == 0 then return end
  store(dormant, 'ZDIFFSTORE', 2, dormant, carried)
  db.delete(carried)
end

-- Give the scope `to` the pause that `from` has for all keys.
function pause_transfer.copy_whole(from, to)
  local ends = pauses.ends(from, ALL)
  if ends <= math.max(now, (pauses.ends(to, ALL))) then return end
  pauses.set(to, ALL, ends)
  local back_offs, own = pauses.back_offs_key(from), pauses.back_offs_key(to)
  if own and back_offs and tonumber(run('ZSCORE', back_offs, ALL)) == ends then db.zset(own, ALL, integer(ends)) end
end

-- Give the scope `to` the pauses that `from` has for single keys: as dormant ones, unless it `has_same_keys`.
-- The two may be one scope.
function pause_transfer.copy_keys(from, to, has_same_keys)
  forget_carried(from)
  forget_carried(to)
  add_keys(pauses.key(from), has_same_keys and pauses.key(to) or pauses.dormant_key(to), to)
  if from == to then return end
  add_keys(pauses.dormant_key(from), pauses.dormant_key(to), to)
  if pauses.back_offs_key(to) then add_keys(pauses.back_offs_key(from), pauses.back_offs_key(to), to) end
end

-- Stop showing a scope's pauses of single keys, which `copy_keys` has made dormant.
function pause_transfer.hide_keys(scope)
  local whole = run('ZSCORE', pauses.key(scope), ALL)
  db.delete(pauses.key(scope))
  db.zset(pauses.key(scope), ALL, whole, false)
end

-- Nothing has taken a rule's place. Its pauses hold no job now, but will if a rollback brings it back.
function pause_transfer.make_dormant(scope)
  pause_transfer.copy_keys(scope, scope, false)
  db.zset(pauses.dormant_key(scope), ALL, run('ZSCORE', pauses.key(scope), ALL))
  db.delete(pauses.key(scope))
end

function pause_transfer.delete(scope)
  for _, set in ipairs(pauses.sets(scope)) do
    db.delete(set)
  end
end

local function has_demand(demands, field, value)
  for _, demand in ipairs(demands) do
    if demand[field] == value then return true end
  end
  return false
end

-- Return the dormant pauses that hold a job which is about to be filed again under the rules with these
-- `names`: {scope, key, ends, is_back_off}.
function pause_transfer.of_job(job, names)
  local found, stays = {}, {}
  local function look(scope, key)
    local ends = tonumber(run('ZSCORE', pauses.dormant_key(scope), key))
    if ends and ends > now then
      local back_offs = pauses.back_offs_key(scope)
      local is_back_off = back_offs and tonumber(run('ZSCORE', back_offs, key)) == ends
      found[#found + 1] = { scope = scope, key = key, ends = ends, is_back_off = is_back_off }
    end
  end
  for _, name in ipairs(names) do
    stays[name] = has_demand(job.demands, 'rule', name)
  end
  for _, demand in ipairs(job.demands) do
    if demand.key ~= ALL then
      look(job.scope, demand.key)
      for _, name in ipairs(names) do
        if name == demand.rule or not (stays[name] or stays[demand.rule]) then look('rule|' .. name, demand.key) end
      end
    end
  end
  return found
end

local function pass_on(pause, key)
  local scope, ends = pause.scope, integer(pause.ends)
  local carried, pair = pauses.carried_key(scope), pause.key .. '|' .. key
  if run('ZSCORE', carried, pair) then return end
  db.zset(carried, pair, ends)
  if key ~= pause.key then db.zset(carried, pause.key, ends) end
  if pause.ends <= select(2, pauses.ends(scope, key)) then return end
  pauses.set(scope, key, pause.ends)
  if pause.is_back_off then db.zset(pauses.back_offs_key(scope), key, ends) end
end

-- Pause the keys that a job has now, given what `of_job` found, and the demands that it had `before`.
function pause_transfer.to_job(job, found, before)
  for _, pause in ipairs(found) do
    local is_kept = has_demand(job.demands, 'key', pause.key)
    for _, demand in ipairs(job.demands) do
      local is_heir = pause.scope == 'rule|' .. demand.rule
      if pause.scope == job.scope then -- A task's pause is for whichever rule has that key.
        is_heir = demand.key == pause.key or not (is_kept or has_demand(before, 'key', demand.key))
      end
      if is_heir and demand.key ~= ALL then pass_on(pause, demand.key) end
    end
  end
end

return pause_transfer
