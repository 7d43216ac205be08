-- One rule's counters, controls and busiest keys.
-- In:  rule, tasks (those that use it), only (one of them, if just its jobs count), minutes (of history)
-- Out: see store/reports.py
local pauses, rules, stats = use('pauses'), use('rules'), use('stats')
local MOST_KEYS = 20
local rule, second = rules.get(input.rule), math.floor(now / SECOND)
local found = {
  fields = as_map(run('HGETALL', rule.key)), second = second, bounds = stats.WAIT_BOUNDS,
  busiest = {}, overrides = {}, pauses = {}, history = {}, held = 0,
}
if not rule.declared then return found end

local oldest = FOREVER
for _, lane in ipairs(use('lanes').of_rule(rule.name)) do
  if (input.only or lane.task) == lane.task then
    found.held = found.held + lane.held
    oldest = math.min(oldest, tonumber(run('ZRANGE', lane.heads, '0', '0', 'WITHSCORES')[2]))
  end
end
found.oldest = oldest <= now and now - oldest or nil

local busiest = run('ZRANGE', prefix .. 'waiting:' .. rule.name, '0', MOST_KEYS - 1, 'REV', 'WITHSCORES')
for i = 1, #busiest, 2 do
  local key = busiest[i]
  local whole, paused = pauses.ends('rule|' .. rule.name, key)
  local limit = rules.limit(rule, key)
  table.insert(found.busiest, {
    key = key, waiting = tonumber(busiest[i + 1]), paused = math.max(whole, paused) > now,
    limit = limit.text or rule.text,
  })
end

local overrides = rules.overrides_key(rule.name)
local some = as_map(run('HRANDFIELD', overrides, MOST_KEYS * 5, 'WITHVALUES'))
some[ALL] = run('HGET', overrides, ALL) or nil
for key, packed in pairs(some) do
  local limit = cmsgpack.unpack(packed)
  if limit.ends > now then table.insert(found.overrides, {key = key, limit = limit.text, ends = delay(limit.ends)}) end
end

local scopes = {'rule|' .. rule.name}
for _, task in ipairs(input.tasks) do table.insert(scopes, 'task|' .. task) end
for i, scope in ipairs(scopes) do
  local paused = as_map(run('ZRANGE', pauses.key(scope), '0', MOST_KEYS * 5 - 1, 'REV', 'WITHSCORES'))
  paused[ALL] = pauses.ends(scope, ALL)
  for key, ends in pairs(paused) do
    if tonumber(ends) > now then
      table.insert(found.pauses, {key = key, task = input.tasks[i - 1], ends = delay(tonumber(ends))})
    end
  end
end

for minute = math.floor(second / 60) - input.minutes, math.floor(second / 60) do
  table.insert(found.history, {minute, as_map(run('HGETALL', stats.history_key(rule.name, minute)))})
end
return found
