-- All that a partition has for one key of a rule, as a record that another partition can take in: its limiter,
-- a page of its log, its override, its set limit, and its pauses and those of the rule's tasks. The key ALL has
-- the rule's own fields and marks too.
local call = require('base.call')
local db = require('base.db')
local expiry = require('limits.expiry')
local hiding = require('limits.hiding')
local overrides = require('limits.overrides')
local pause_notes = require('limits.pause_notes')
local pauses = require('limits.pauses')
local set_limits = require('limits.set_limits')
local shadow = require('limits.shadow')
local timers = require('base.timers')
local transfer = {}
local run, prefix = redis.call, call.prefix
local FIELDS, PAGE = { 'enforce', 'last_pause', 'replaces' }, 250
local log_budget = 200 -- How many more entries of logs this call may take.

local function keys_of(rule, key)
  local id = rule.name .. '|' .. key
  return prefix .. 'limiter:' .. id, prefix .. 'log:' .. id
end

local function scopes_of(rule, tasks)
  local scopes = { 'rule|' .. rule.name }
  for i, task in ipairs(tasks) do
    scopes[i + 1] = 'task|' .. task
  end
  return scopes
end

-- Return a page of the keys in one part of a rule's state, and the part and cursor that come next, if any.
function transfer.scan(rule, tasks, part, cursor)
  local parts = { { 'ZSCAN', expiry.key, rule.name .. '|' }, { 'HSCAN', overrides.key(rule.name), '' } }
  parts[3] = rule.has_set_limits and { 'ZSCAN', set_limits.key(rule.name), '', set_limits.key_of }
  for _, scope in ipairs(scopes_of(rule, tasks)) do
    for _, set in ipairs(pauses.sets(scope)) do
      parts[#parts + 1] = run('EXISTS', set) == 1 and { 'ZSCAN', set, '' } or false
    end
  end
  local keys, page = {}, { '0', {} }
  if parts[part] then
    local command, key, stem, key_of = unpack(parts[part])
    page = run(command, key, cursor, 'MATCH', string.gsub(stem, '[%[%]*?\\]', '\\%0') .. '*', 'COUNT', PAGE)
    for i = 1, #page[2], 2 do
      keys[#keys + 1] = key_of and key_of(page[2][i]) or string.sub(page[2][i], #stem + 1)
    end
  end
  if page[1] ~= '0' then return keys, part, page[1] end
  repeat
    part = part + 1
  until parts[part] ~= false
  return keys, parts[part] and part, '0'
end

local function take_limiter(rule, key, record)
  local limiter, log = keys_of(rule, key)
  record.state, record.log = run('GET', limiter), run('HRANDFIELD', log, log_budget, 'WITHVALUES')
  log_budget = log_budget - #record.log / 2
  for i = 1, #record.log, 2 do
    db.hset(log, record.log[i], false, record.log[i + 1])
  end
  db.delete(limiter)
  db.zremove_expiring(shadow.keys_key(rule.name), key)
  local has_more = run('EXISTS', log) == 1
  if not has_more then db.zset(expiry.key, rule.name .. '|' .. key, false) end
  return has_more
end

local function take_controls(rule, tasks, key, record)
  for _, scope in ipairs(scopes_of(rule, tasks)) do
    for place, set in ipairs(pauses.sets(scope)) do
      local ends = run('ZSCORE', set, key)
      local note = ends and pause_notes.get(scope, key, tonumber(ends))
      if ends then table.insert(record.pauses, { scope, place, tonumber(ends), note }) end
      db.zset(set, key, false, ends)
    end
    pause_notes.set(scope, key, nil)
    timers.clear('pause', scope .. ' ' .. key)
    if key == call.ALL and hiding.is_marked(scope) then table.insert(record.hidden, scope) end
  end
  record.set_limit = set_limits.take(rule, key)
  record.override = run('HGET', overrides.key(rule.name), key)
  if record.override then
    db.hset(overrides.key(rule.name), key, false, record.override)
    db.hset(rule.key, 'overridden', run('EXISTS', overrides.key(rule.name)) == 1 and '1')
    timers.clear('override', rule.name .. ' ' .. key)
  end
  for _, field in ipairs(key == call.ALL and FIELDS or {}) do
    record.fields[field] = run('HGET', rule.key, field) or nil
    if field ~= 'replaces' then db.hset(rule.key, field, false) end -- That one is part of its declaration.
  end
end

-- Take a key's record out of this partition. Return it, and whether some of the log is left for another call.
function transfer.take(rule, tasks, key)
  local record = { pauses = {}, hidden = {}, fields = {} }
  take_controls(rule, tasks, key, record)
  return record, take_limiter(rule, key, record)
end

-- The first copy of a state wins: a job that ends late may leave a new, empty one behind it.
local function write_limiter(rule, key, record, generation)
  local limiter, log = keys_of(rule, key)
  local packed = run('GET', limiter)
  local own, state = packed and cmsgpack.unpack(packed) or {}, cmsgpack.unpack(record.state)
  if own.moved ~= generation then
    if state.leases and not state.permits then state.used = nil end
    state.moved, state.reservation, state.leases, state.permits, state.permits_since = generation, nil, nil, nil, nil
    state.is_reached = own.is_reached
    if own.size and not (state.size and state.size.sent > own.size.sent) then state.size = own.size end
    expiry.list_idle(rule.name .. '|' .. key, state)
    db.set(limiter, cmsgpack.pack(state), nil, packed)
    db.delete(log)
  end
end

local function write_pause(key, scope, place, ends, note)
  local set = pauses.sets(scope)[place]
  if ends <= (tonumber(run('ZSCORE', set, key)) or 0) then return end
  if note then pause_notes.set(scope, key, note) end
  if set == pauses.key(scope) then return pauses.set(scope, key, ends) end
  db.zset(set, key, call.integer(ends))
  pauses.changed(scope)
  if ends < call.FOREVER then pauses.expire_at(scope, ends) end
end

function transfer.write(rule, key, record, generation)
  if record.state then write_limiter(rule, key, record, generation) end
  for i = 1, #record.log, 2 do
    db.hset(select(2, keys_of(rule, key)), record.log[i], record.log[i + 1])
  end
  for _, pause in ipairs(record.pauses) do
    write_pause(key, unpack(pause))
  end
  for _, scope in ipairs(record.hidden) do
    hiding.mark(scope)
  end
  if record.set_limit then set_limits.merge(rule, record.set_limit) end
  if record.override then
    local ends = cmsgpack.unpack(record.override).ends
    db.hset(overrides.key(rule.name), key, record.override)
    db.hset(rule.key, 'overridden', '1')
    if ends < call.FOREVER then timers.set('override', rule.name .. ' ' .. key, ends) end
  end
  for field, value in pairs(record.fields) do
    db.hset(rule.key, field, value)
  end
end

return transfer
