-- Which rules' keys are hidden, and the digests that stand for them. store/admin/hiding.py is the other half.
--
-- The `meta` hash has the `salt`, and a mark `hidden|rule|<rule>` or `hidden|task|<task>` for each that has had
-- a job with hidden arguments. A mark stays until nothing can show such a key: see workers/leftovers.lua.
-- Shards take their salt from the main partition.
local call = require('base.call')
local db = require('base.db')
local rules = require('limits.rules')
local hiding = {}
local run, MARK = redis.call, 'hidden|'
local noted = {}

function hiding.mark(scope)
  if not noted[scope] then db.hset(KEYS[1], MARK .. scope, '1') end
  noted[scope] = true
end

function hiding.is_marked(scope)
  return run('HEXISTS', KEYS[1], MARK .. scope) == 1
end

function hiding.unmark(scope)
  db.hset(KEYS[1], MARK .. scope, false)
  noted[scope] = nil
end

-- Return the scope that a field of `meta` marks, or nil.
function hiding.scope_of(field)
  return string.sub(field, 1, #MARK) == MARK and string.sub(field, #MARK + 1) or nil
end

-- A job of this task has taken its keys for these rules from hidden arguments.
function hiding.note_job(task, names)
  hiding.mark('task|' .. task)
  for _, name in ipairs(names) do
    hiding.mark('rule|' .. name)
  end
end

-- The same for a caller's or a producer's demands.
function hiding.note_demands(demands)
  for i = 1, #demands do
    if demands[i].hides then hiding.mark('rule|' .. demands[i].rule) end
  end
end

-- Return the salt, or false if there is none yet. The main partition keeps the first that it is `offered`.
function hiding.salt(offered)
  local salt = run('HGET', KEYS[1], 'salt')
  if not offered or salt and not call.is_shard then return salt end
  db.hset(KEYS[1], 'salt', offered, salt)
  return offered
end

-- Return a rule's key as a message may have it.
function hiding.shown(name, key)
  local declared = rules.get(name).declared or {}
  if key == call.ALL or declared.show_keys then return key end
  if declared.show_keys == nil and not hiding.is_marked('rule|' .. name) then return key end
  local salt = hiding.salt()
  return salt and 'hidden:' .. string.sub(redis.sha1hex(salt .. key), 1, 12) or 'hidden'
end

return hiding
