-- All that a partition has for one key of a rule, as a record that another partition can take in:
-- its limiter, a page of its log, its pauses and its override. The key ALL has the rule's switches too.
local call = require('base.call')
local db = require('base.db')
local expiry = require('limits.expiry')
local hiding = require('limits.hiding')
local overrides = require('limits.overrides')
local pauses = require('limits.pauses')
local shadow = require('limits.shadow')
local timers = require('base.timers')
local transfer = {}
local run, prefix = redis.call, call.prefix
local SWITCHES, LOG_PAGE = { 'enforce', 'last_pause' }, 100

local function keys_of(rule, key)
  local id = rule.name .. '|' .. key
  return prefix .. 'limiter:' .. id, prefix .. 'log:' .. id, prefix .. 'backoffs:' .. rule.name
end

local function scopes_of(rule, tasks)
  local scopes = { 'rule|' .. rule.name }
  for i, task in ipairs(tasks) do
    scopes[i + 1] = 'task|' .. task
  end
  return scopes
end

-- Return the record, and the log's next cursor.
function transfer.read(rule, tasks, key, cursor)
  local limiter, log, backoffs = keys_of(rule, key)
  local page = run('HSCAN', log, cursor, 'COUNT', LOG_PAGE)
  local record = {
    state = run('GET', limiter),
    log = page[2],
    pauses = {},
    back_off = run('ZSCORE', backoffs, key),
    override = run('HGET', overrides.key(rule.name), key),
    is_hidden = key == call.ALL and hiding.is_marked('rule|' .. rule.name),
    switches = key == call.ALL and run('HMGET', rule.key, unpack(SWITCHES)),
  }
  for _, scope in ipairs(scopes_of(rule, tasks)) do
    record.pauses[scope] = tonumber(run('ZSCORE', pauses.key(scope), key))
  end
  return record, page[1]
end

-- The first copy of a state wins: a job that ends late may leave a new, empty one behind it.
local function write_limiter(rule, key, record, generation)
  local limiter, log = keys_of(rule, key)
  local packed = run('GET', limiter)
  local own, state = packed and cmsgpack.unpack(packed) or {}, cmsgpack.unpack(record.state)
  if own.moved ~= generation then
    if state.leases and not state.permits then state.used = nil end
    state.moved, state.earmark, state.leases, state.permits, state.permits_since = generation, nil, nil, nil, nil
    state.is_reached = own.is_reached
    if own.size and not (state.size and state.size.sent > own.size.sent) then state.size = own.size end
    expiry.list_idle(rule.name .. '|' .. key, state)
    db.set(limiter, cmsgpack.pack(state), nil, packed)
    db.delete(log)
  end
  for i = 1, #record.log, 2 do
    if run('HEXISTS', log, record.log[i]) == 0 then db.hset(log, record.log[i], record.log[i + 1], false) end
  end
end

function transfer.write(rule, key, record, generation)
  if record.state then write_limiter(rule, key, record, generation) end
  for scope, ends in pairs(record.pauses) do
    if ends > select(2, pauses.ends(scope, key)) then pauses.set(scope, key, ends) end
  end
  if record.is_hidden then hiding.mark('rule|' .. rule.name) end
  if record.back_off then db.zset(select(3, keys_of(rule, key)), key, record.back_off) end
  if record.override then
    local ends = cmsgpack.unpack(record.override).ends
    db.hset(overrides.key(rule.name), key, record.override)
    db.hset(rule.key, 'overridden', '1')
    if ends < call.FOREVER then timers.set('override', rule.name .. ' ' .. key, ends) end
  end
  for i, field in ipairs(record.switches and SWITCHES or {}) do
    if record.switches[i] then db.hset(rule.key, field, record.switches[i]) end
  end
end

function transfer.delete(rule, tasks, key)
  local limiter, log, backoffs = keys_of(rule, key)
  db.delete(limiter)
  db.zset(expiry.key, rule.name .. '|' .. key, false)
  db.delete(log)
  db.zset(backoffs, key, false)
  db.zset(shadow.keys_key(rule.name), key, false)
  for _, scope in ipairs(scopes_of(rule, tasks)) do
    db.zset(pauses.key(scope), key, false)
    timers.clear('pause', scope .. ' ' .. key)
  end
  db.hset(overrides.key(rule.name), key, false)
  db.hset(rule.key, 'overridden', run('EXISTS', overrides.key(rule.name)) == 1 and '1')
  timers.clear('override', rule.name .. ' ' .. key)
  for _, field in ipairs(key == call.ALL and SWITCHES or {}) do
    db.hset(rule.key, field, false)
  end
end

return transfer
