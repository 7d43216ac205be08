-- Acts on a verdict of blame.lua. Several callers may bring the same one, so each is checked again.
--
-- The hash `strikes` has, for each lane that was rebuilt lately, the `cause`, when that was (`at`), and the
-- `count` of rebuilds in a row that had this cause.
local call = require('base.call')
local db = require('base.db')
local families = require('dispatch.families')
local jobs = require('queue.jobs')
local limiters = require('limits.limiters')
local lists = require('base.lists')
local pauses = require('limits.pauses')
local rebuild = require('dispatch.rebuild')
local set_aside = require('dispatch.set_aside')
local sets = require('base.sets')
local remedies = {}
local run, prefix, now = redis.call, call.prefix, call.now
local IN_A_ROW, MOST_STRIKES = 10 * call.SECOND, 6

local NAMES = {
  jobs = 'the held jobs',
  message = 'the message of a held job',
  leases = 'a lease',
  discarded = 'a discarded job',
}

-- What a limiter had spent is unknown, so its key waits until it would be idle again. Permits that are
-- out can only be counted by a repair.
local function hold_limiter(record, id)
  local name, key = string.match(id, '([^|]*)|(.*)')
  local limiter, scope = limiters.get(name, key), 'rule|' .. name
  record.what = 'a limiter of the rule ' .. name
  if not limiter or limiter.limit.is_unlimited then return end
  local limit, before = limiter.limit, run('ZSCORE', pauses.key(scope), key)
  local ends = now + limit.period * math.max(1, (limit.burst or 0) / limit.count) + limit.margin
  if limiter.algorithm.holds_permits then
    ends, record.pause = call.FOREVER, { scope = scope, key = key, before = before or nil }
  end
  pauses.set(scope, key, math.max(math.min(ends, call.FOREVER), tonumber(before) or 0))
end

-- A control that cannot be read may have been the strictest of all.
local function hold_scope(record, scope, key)
  pauses.set(scope, key or call.ALL, call.FOREVER)
  record.what = 'a control of the ' .. string.gsub(scope, '|', ' ') .. ', which is paused until you resume it'
end

-- Make up for a key, or one `field` of it, that has been taken away. Return what it was, in words.
local function make_up_for(verdict, record)
  local family, subject = families.of(verdict.key)
  local lane, is_part = families.lane_of(verdict.key), verdict.kind == 'value'
  record.what = NAMES[family] or (is_part and 'a value in ' or '') .. 'a key of the family ' .. family
  record.is_job = is_part and (family == 'leases' or family == 'discarded') or nil
  if families.HINTS[family] then
    db.delete(record.kept)
    return record.what
  elseif lane then
    rebuild.begin_lane(lane, record.cause)
  elseif family == 'meta' then
    call.meta.sweep = '+'
  elseif family == 'limiter' then
    hold_limiter(record, subject)
  elseif family == 'overrides' or family == 'set_limits' then
    hold_scope(record, 'rule|' .. subject, verdict.field)
  elseif family == 'paused' or family == 'dormant' then
    hold_scope(record, subject)
  elseif families.DECLARED[family] or family == 'rule' and verdict.field == 'limit' then
    if family == 'rule' then record.what = 'the limit of the rule ' .. subject end
    rebuild.have_workers_join()
  elseif not (is_part or family == 'log' or family == 'message' or family == 'before') then
    rebuild.begin(record.cause)
  end
  set_aside.add(record)
  return record.what
end

function remedies.key(verdict, cause)
  if verdict.type == 'none' or run('TYPE', verdict.key).ok ~= verdict.type then return nil end
  local kept = set_aside.new_key()
  db.rename(verdict.key, kept)
  return make_up_for(verdict, { cause = cause, kept = kept })
end

function remedies.value(verdict, cause)
  local key, field = verdict.key, verdict.field
  local is_list = run('TYPE', key).ok == 'list'
  local value = field and run('HGET', key, field) or not field and is_list and run('LINDEX', key, '0')
  if not (field or is_list) then value = run('GET', key) end
  if is_list and redis.sha1hex(value) ~= verdict.sha then -- Those ahead of it in the list are sound.
    lists.push(key, lists.pop(key))
    return nil
  end
  if not value or redis.sha1hex(value) ~= verdict.sha then return nil end
  if key == jobs.key then return set_aside.job(field, cause) end
  if field then
    db.hset(key, field, false, value)
    if families.of(key) == 'leases' then db.hset(key, '!' .. field, false) end
  elseif is_list then
    lists.pop(key)
  else
    db.delete(key)
  end
  return make_up_for(verdict, { cause = cause, kept = set_aside.keep(value) })
end

local function strike(lane, cause)
  local key = prefix .. 'strikes'
  local packed = run('HGET', key, lane)
  local last = packed and cmsgpack.unpack(packed)
  local reopened_at = tonumber(run('HGET', KEYS[1], 'reopened_at')) or 0
  local is_again = type(last) == 'table' and last.cause == cause and now - math.max(last.at, reopened_at) < IN_A_ROW
  local count = is_again and last.count + 1 or 1
  db.hset(key, lane, cmsgpack.pack({ cause = cause, at = now, count = count }), packed)
  db.expire(key, '86400000')
  return count
end

local function is_in_lane(id, lane)
  local packed = id and run('HGET', jobs.key, id)
  return packed and select(2, cmsgpack.unpack_one(packed)) == lane
end

-- If rebuilding a lane has not helped, the fault is in one of its jobs, or in a key that lanes share.
-- If nothing helps, the lane stays closed.
function remedies.lane(verdict, cause)
  local lane = verdict.lane
  if rebuild.covers(lane) and not verdict.is_in_step then return nil end
  local count = strike(lane, cause)
  if count >= MOST_STRIKES and rebuild.give_up_lane(lane) then
    local text = run('HGET', prefix .. 'lane_texts', lane)
    local what = text and 'a lane of the task ' .. cjson.decode(text).task .. ', with all its jobs' or 'a lane'
    set_aside.add({ what = what, cause = cause }, 'lane ' .. lane)
    return what
  end
  if count == 3 and verdict.is_damage then return rebuild.begin(cause) end
  rebuild.begin_lane(lane, cause)
  if count > 1 and not verdict.is_damage and is_in_lane(verdict.job, lane) then
    return set_aside.job(verdict.job, cause)
  end
end

function remedies.listing(verdict)
  for _, key in ipairs(rebuild.covers(verdict.lane) and verdict.keys or {}) do
    if run('TYPE', key).ok == 'set' then
      sets.remove(key, verdict.lane)
    else
      db.zset(key, verdict.lane, false)
    end
  end
end

function remedies.partition(verdict, cause)
  if verdict.is_in_step or not rebuild.covers() then rebuild.begin(cause) end
end

-- Return what has been set aside, in words, or nil.
function remedies.apply(verdict, cause)
  return remedies[verdict.kind](verdict, cause)
end

return remedies
