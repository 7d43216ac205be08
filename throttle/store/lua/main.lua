-- The entry point of every call. `linker.py` joins it with the modules into one script.
--
-- KEYS[1]  `<prefix>meta`. All other keys share its prefix, and so its hash tag.
-- KEYS[2]  a key that never exists. Redis Cluster refuses a call whose keys are only partly there
--          while their slot is being moved, so no call ever sees half of the store.
-- ARGV     the name of a file in calls/, its input as JSON, then any blobs.
-- Returns  the call's result as JSON, then any blobs.
--
-- Redis does not roll back a script that fails, so this does: a call that fails changes nothing.
local call = require('base.call')
local db = require('base.db')
local limiters = require('limits.limiters')
local rebuild = require('dispatch.rebuild')
local wakes = require('queue.wakes')

local function main()
  if (call.is_old_format or call.meta.rebuild) and ARGV[1] ~= 'calls.admin.migrate' then
    if call.is_old_format or rebuild.is_migration() then call.refuse('OUTDATED ') end
    rebuild.step()
    call.finish()
    return redis.error_reply('REPAIRING ')
  end
  local result = require(ARGV[1])
  if limiters.woken[1] then wakes.flush() end
  call.finish()
  return call.reply(type(result) == 'string' and result or cjson.encode(result or {}))
end

-- Scripts have no `debug` library, but `error` can say which line each level of the stack is at.
local function describe(problem)
  if type(problem) == 'table' and problem.refusal then return problem end
  local text = type(problem) == 'table' and problem.err or tostring(problem)
  for level = 3, 8 do
    text = text .. ' ' .. select(2, pcall(error, '', level))
  end
  return { refusal = 'FAILED ' .. text }
end

local succeeded, outcome = xpcall(main, describe)
if succeeded then return outcome end
db.roll_back()
if outcome.damage then rebuild.after_damage(outcome.damage) end
return redis.error_reply(outcome.refusal)
