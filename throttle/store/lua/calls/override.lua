-- Set or clear a rule's override, for one key or all.
-- In: rule, limits, and perhaps key, limit and duration. Without a limit, it clears.
local rules, timers = use('rules'), use('timers')
rules.introduce(input.limits)
local rule, overrides, key = rules.get(input.rule), rules.overrides_key(input.rule), input.key or ALL
timers.clear('override', rule.name .. ' ' .. key)
if input.limit then
  local limit = cjson.decode(input.limit)
  limit.text, limit.ends = input.limit, input.duration and now + input.duration or FOREVER
  run('HSET', overrides, key, cmsgpack.pack(limit))
  if input.duration then timers.set('override', rule.name .. ' ' .. key, limit.ends) end
elseif input.key then
  run('HDEL', overrides, key)
else
  run('UNLINK', overrides)
end
if run('EXISTS', overrides) == 1 then
  run('HSET', rule.key, 'overridden', '1')
else
  run('HDEL', rule.key, 'overridden')
end
rules.changed(rule)
