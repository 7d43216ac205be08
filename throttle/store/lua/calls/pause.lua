-- Pause or resume a rule or a task, for one key or all.
-- In: scope, rules (those that it affects), limits, and perhaps key; `resume`, or perhaps duration
local pauses, rules = use('pauses'), use('rules')
rules.introduce(input.limits)
if not input.resume then
  pauses.set(input.scope, input.key or ALL, input.duration and now + input.duration or FOREVER)
elseif input.key then
  run('ZREM', pauses.key(input.scope), input.key)
else
  run('UNLINK', pauses.key(input.scope))
end
for _, name in ipairs(input.rules) do
  if rules.get(name).declared then rules.changed(rules.get(name)) end
end
