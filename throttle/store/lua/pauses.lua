-- Pauses. A scope is `rule|<name>` or `task|<name>`; its sorted set maps keys, or ALL, to an end.
local pauses = {}
local any = {}

function pauses.key(scope)
  return prefix .. 'paused:' .. scope
end

-- Return when the pause of the whole scope ends, and when that of one key does.
function pauses.ends(scope, key)
  if any[scope] == nil then any[scope] = run('EXISTS', pauses.key(scope)) == 1 end
  if not any[scope] then return 0, 0 end
  local ends = run('ZMSCORE', pauses.key(scope), ALL, key)
  return tonumber(ends[1]) or 0, tonumber(ends[2]) or 0
end

function pauses.set(scope, key, time)
  any[scope] = true
  run('ZADD', pauses.key(scope), time, key)
  if time < FOREVER then use('timers').set('pause', scope .. ' ' .. key, time + SECOND) end
end

function pauses.extend(scope, key, time)
  local _, ends = pauses.ends(scope, key)
  if time > ends then pauses.set(scope, key, time) end
end

return pauses
