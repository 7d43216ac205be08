-- The entry point of every call. `linker.py` joins it with the modules into one script.
--
-- KEYS[1]  `<prefix>meta`. All other keys share its prefix, and so its hash tag.
-- KEYS[2]  a key that never exists. Redis Cluster refuses a call whose keys are only partly there
--          while their slot is being moved, so no call ever sees half of the store.
-- ARGV     the name of a file in calls/, its input as JSON, then any blobs.
-- Returns  the call's result as JSON, then any blobs.
--
-- Redis does not roll back a script that fails, so this does: a call that fails changes nothing.
-- script.py then repeats it with `watched` as the first field of its input, see dispatch/watch.lua.
local blame = require('dispatch.blame')
local call = require('base.call')
local db = require('base.db')
local limiters = require('limits.limiters')
local rebuild = require('dispatch.rebuild')
local trace = require('base.trace')
local wakes = require('queue.wakes')
local watch = require('dispatch.watch')

local is_watched = string.sub(ARGV[2], 1, 11) == '{"watched":'
if is_watched then
  if redis.call('TYPE', KEYS[1]).ok ~= 'hash' then redis.call('UNLINK', KEYS[1]) end -- It can be rebuilt.
  redis = trace.wrap(redis) -- luacheck: ignore 121
end

local function main()
  if (call.is_old_format or call.meta.rebuild) and ARGV[1] ~= 'calls.admin.migrate' then
    local is_repair = ARGV[1] == 'calls.admin.repair'
    if call.is_old_format or rebuild.is_migration() and not is_repair then call.refuse('OUTDATED ') end
    if not (is_watched or is_repair) then call.refuse('REPAIRING ') end
  end
  if is_watched then watch.begin() end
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
  return { refusal = 'FAILED ' .. text, is_error = true }
end

local succeeded, outcome = xpcall(main, describe)
if succeeded then return outcome end
if is_watched then trace.is_over = true end
db.roll_back()
if outcome.verdict or is_watched and (outcome.is_error or outcome.damage or outcome.closed_lane) then
  local has_looked, refusal = pcall(blame.refusal, outcome)
  if has_looked then return redis.error_reply(refusal) end
end
return redis.error_reply(outcome.refusal)
