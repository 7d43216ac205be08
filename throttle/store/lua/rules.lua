-- Rules as they are declared, and their overrides.
local rules = {}
local cache = {}

function rules.get(name)
  local rule = cache[name]
  if rule then return rule end
  local key = prefix .. 'rule:' .. name
  local fields = run('HMGET', key, 'limit', 'changed_at', 'overridden', 'used_at')
  rule = {
    name = name,
    key = key,
    text = fields[1],
    declared = fields[1] and cjson.decode(fields[1]),
    changed_at = tonumber(fields[2]) or 0,
    overridden = fields[3],
    used_at = tonumber(fields[4]) or 0,
  }
  cache[name] = rule
  return rule
end

function rules.overrides_key(name)
  return prefix .. 'overrides:' .. name
end

-- Return the limit in force for one key. A key's override beats the rule's.
function rules.limit(rule, key)
  if rule.overridden then
    for _, packed in ipairs(run('HMGET', rules.overrides_key(rule.name), key, ALL)) do
      local limit = packed and cmsgpack.unpack(packed)
      if limit and limit.ends > now then return limit end
    end
  end
  return rule.declared
end

-- After a new limit, a pause or a resume, earmarks, timers and shelved jobs may all be wrong.
function rules.changed(rule)
  rule.changed_at = now
  run('HSET', rule.key, 'changed_at', now)
  for _, lane in ipairs(use('lanes').of_rule(rule.name)) do
    use('sidings').sweep(lane)
    use('alarms').set(lane.queue, now)
  end
  use('timers').set('shelf', string.format('%.0f', now), now)
end

function rules.declare(name, text)
  local rule = rules.get(name)
  if rule.text == text then return end
  local old, new = rule.declared, cjson.decode(text)
  run('HSET', rule.key, 'limit', text, 'previous', rule.text or '')
  run('SADD', prefix .. 'rules', name)
  rule.text, rule.declared = text, new
  if not old then return end
  if old.kind ~= new.kind then
    run('UNLINK', rules.overrides_key(name))
  elseif old.count ~= new.count or old.period ~= new.period or old.burst ~= new.burst then
    run('HDEL', rules.overrides_key(name), ALL)
  end
  rules.changed(rule)
end

-- Declare the rules that the store has not heard of.
function rules.introduce(limits)
  for name, text in pairs(limits or {}) do
    if not rules.get(name).text then rules.declare(name, text) end
  end
end

-- Take a declaration from a caller in `acquire`. It yields to a live worker's, and to the one
-- that replaced it for as long as other callers use that, or a deploy would flip between the two.
function rules.offer(name, text, term)
  local rule = rules.get(name)
  if rule.text ~= text then
    local fields = run('HMGET', rule.key, 'on_workers', 'previous')
    if fields[1] or (fields[2] == text and now - rule.used_at < term) then return end
    rules.declare(name, text)
  end
  if now - rule.used_at >= SECOND / 2 then run('HSET', rule.key, 'used_at', now) end
end

return rules
