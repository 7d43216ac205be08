-- Everything that happens at a set time. A member of `timers` is a kind, a space and a subject.
-- dispatch/upkeep.lua carries them out.
local call = require('base.call')
local db = require('base.db')
local timers = { key = call.prefix .. 'timers' }

function timers.set(kind, subject, time)
  db.zset(timers.key, kind .. ' ' .. subject, call.integer(time))
  call.meta.timers_at = math.min(call.meta.timers_at, time)
end

function timers.clear(kind, subject)
  db.zset(timers.key, kind .. ' ' .. subject, false)
end

return timers
