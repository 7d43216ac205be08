-- Keeps pauses in force through a deploy.
--
-- When a deploy changes a key's selector, nobody can tell what a paused key has become, except from the
-- jobs that it holds. So the pause becomes dormant, in `dormant:<scope>`, where `status` does not show it:
-- it passes to the new key of each of its jobs that is filed again, and is itself in force again if a job
-- turns out to have the old key. `carried:<scope>` has the old keys that have passed on, and each
-- `<old key>|<new key>`, so that a job which comes late does not undo a resume.
local call = require('base.call')
local db = require('base.db')
local pause_notes = require('limits.pause_notes')
local pauses = require('limits.pauses')

local pause_transfer = {}
local run, now, ALL, integer = redis.call, call.now, call.ALL, call.integer
local PAGE = 200
local SETS = { paused = pauses.key, dormant = pauses.dormant_key, back_offs = pauses.back_offs_key }

-- The functions that take a cursor do one page, and return the next cursor if there is more to do.

-- Add the pauses of single keys in one sorted set to another, of this scope. Their notes come along if
-- the first is `from` another scope.
local function add_keys(cursor, source, target, scope, is_move, from)
  local page, last = run('ZSCAN', source, cursor, 'COUNT', PAGE), 0
  for i = 1, #page[2], 2 do
    local key, ends = page[2][i], tonumber(page[2][i + 1])
    if key ~= ALL then
      local own = run('ZSCORE', target, key)
      if ends > (tonumber(own) or 0) then
        db.zset(target, key, integer(ends), own)
        if from and ends >= (tonumber(run('ZSCORE', pauses.key(scope), key)) or 0) then
          pause_notes.copy(from, key, ends, scope, key)
        end
      end
      if is_move then db.zset(source, key, false, page[2][i + 1]) end
      if ends < call.FOREVER then last = math.max(last, ends) end
    end
  end
  if last > 0 then pauses.expire_at(scope, last) end
  pauses.changed(scope)
  return page[1] ~= '0' and page[1] or nil
end

function pause_transfer.has_carried(scope)
  return run('EXISTS', pauses.carried_key(scope)) == 1
end

-- Forget the dormant pauses that an earlier deploy has passed on.
function pause_transfer.forget_carried(cursor, scope)
  local carried = pauses.carried_key(scope)
  local keys = run('ZRANGE', carried, '0', PAGE / 2 - 1)
  for _, key in ipairs(keys) do
    db.zset(pauses.dormant_key(scope), key, false)
    db.zset(carried, key, false)
    pauses.tidy(scope, key)
  end
  return pause_transfer.has_carried(scope) and cursor or nil
end

-- Give the scope `to` the pause that `from` has for all keys.
function pause_transfer.copy_whole(from, to)
  local ends = pauses.ends(from, ALL)
  if ends <= math.max(now, (pauses.ends(to, ALL))) then return end
  pauses.set(to, ALL, ends)
  pause_notes.copy(from, ALL, ends, to, ALL)
  local back_offs, own = pauses.back_offs_key(from), pauses.back_offs_key(to)
  if own and back_offs and tonumber(run('ZSCORE', back_offs, ALL)) == ends then db.zset(own, ALL, integer(ends)) end
end

-- Add the single keys in one of the SETS of the scope `from` to one of the scope `to`.
function pause_transfer.copy_keys(cursor, from, to, from_set, to_set)
  return add_keys(cursor, SETS[from_set](from), SETS[to_set](to), to, false, from)
end

function pause_transfer.copy_to_dormant(cursor, scope)
  return add_keys(cursor, pauses.key(scope), pauses.dormant_key(scope), scope)
end

-- Make a scope's pauses of single keys dormant, and stop showing them.
function pause_transfer.hide_keys(cursor, scope)
  return add_keys(cursor, pauses.key(scope), pauses.dormant_key(scope), scope, true)
end

-- Nothing has taken a rule's place. Its pauses hold no job now, but will if a rollback brings it back.
function pause_transfer.make_dormant(cursor, scope)
  local whole = run('ZSCORE', pauses.key(scope), ALL)
  if whole then
    db.zset(pauses.dormant_key(scope), ALL, whole)
    db.zset(pauses.key(scope), ALL, false, whole)
  end
  return pause_transfer.hide_keys(cursor, scope)
end

function pause_transfer.delete(scope)
  for _, set in ipairs(pauses.sets(scope)) do
    db.delete(set)
  end
  db.delete(pause_notes.key(scope))
  pauses.changed(scope)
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
  pause_notes.copy(scope, pause.key, pause.ends, scope, key)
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
