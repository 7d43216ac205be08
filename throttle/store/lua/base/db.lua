-- Every write goes through here, and is noted with the command that would undo it.
--
-- `old` is the value that is being replaced, or false if there is none. A caller that has just read
-- it passes it on. Left out, it is looked up.
local db = {}
local run = redis.call
local undo -- The latest entry, which leads to the one before it.
local deleted

local function remember(command, key, first, second)
  undo = { command, key, first, second, undo }
end

-- A value of false deletes the field.
function db.hset(key, field, value, old)
  if old == nil then old = run('HGET', key, field) end
  if value == old then return end
  if value then
    run('HSET', key, field, value)
  else
    run('HDEL', key, field)
  end
  remember(old and 'HSET' or 'HDEL', key, field, old)
end

-- Set several fields in one command. `changes` lists each field and its value, and `olds` the old values.
function db.hset_all(key, changes, olds)
  run('HSET', key, unpack(changes))
  remember('restore', key, changes, olds)
end

-- A score of false removes the member.
function db.zset(key, member, score, old)
  if old == nil then old = run('ZSCORE', key, member) end
  if score == old then return end
  if score then
    run('ZADD', key, score, member)
  else
    run('ZREM', key, member)
  end
  if old then
    remember('ZADD', key, old, member)
  else
    remember('ZREM', key, member)
  end
end

-- Remove some members in one command, given their scores.
function db.zrem_all(key, members, olds)
  run('ZREM', key, unpack(members))
  for i = 1, #members do
    remember('ZADD', key, olds[i], members[i])
  end
end

-- Remove a member of a sorted set that has a TTL, which would go with the last member.
function db.zremove_expiring(key, member)
  local old = run('ZSCORE', key, member)
  if not old then return end
  local ends = run('PEXPIRETIME', key)
  if ends >= 0 then remember('PEXPIREAT', key, string.format('%d', ends)) end
  db.zset(key, member, false, old)
end

-- Set a key's `ttl` in milliseconds, or with false, take it away.
function db.expire(key, ttl)
  local ends = run('PEXPIRETIME', key)
  if ttl then
    run('PEXPIRE', key, ttl)
  else
    run('PERSIST', key)
  end
  if ends >= 0 then
    remember('PEXPIREAT', key, string.format('%d', ends))
  else
    remember('PERSIST', key)
  end
end

-- With a `ttl` in milliseconds, the string gets that. Without, it keeps any that it has.
function db.set(key, value, ttl, old)
  if old == nil then old = run('GET', key) end
  run('SET', key, value, 'KEEPTTL')
  if old then
    remember('SET', key, old, 'KEEPTTL')
  else
    remember('DEL', key)
  end
  if ttl then db.expire(key, ttl) end
end

-- Make any other write, given the command on the same key that undoes it.
db.undo_with = remember

-- There must be a key `from`, and none `to`.
function db.rename(from, to)
  run('RENAME', from, to)
  remember('RENAME', to, from)
end

-- Delete a key of any size. Until the call has succeeded, it is only renamed.
function db.delete(key)
  if run('EXISTS', key) == 0 then return false end
  deleted = deleted or {}
  local renamed = KEYS[1] .. ':deleted:' .. #deleted
  db.rename(key, renamed)
  deleted[#deleted + 1] = renamed
  return true
end

function db.commit()
  if deleted then run('UNLINK', unpack(deleted)) end
end

function db.roll_back()
  while undo do
    local command, key, first, second, earlier = unpack(undo, 1, 5)
    if command == 'restore' then
      for i = 1, #first / 2 do
        if second[i] then
          run('HSET', key, first[2 * i - 1], second[i])
        else
          run('HDEL', key, first[2 * i - 1])
        end
      end
    else
      run(unpack({ command, key, first, second }, 1, second and 4 or first and 3 or 2))
    end
    undo = earlier
  end
end

return db
