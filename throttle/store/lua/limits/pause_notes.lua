-- Who set a pause, why, and since when it has held. The hash `pause_notes:<scope>` maps keys, or ALL, to
-- {by, reason, since, ends}. A note is about the pause that `ends` then, and not one that has replaced it.
local call = require('base.call')
local db = require('base.db')
local pause_notes = {}

function pause_notes.key(scope)
  return call.prefix .. 'pause_notes:' .. scope
end

function pause_notes.get(scope, key, ends)
  local packed = redis.call('HGET', pause_notes.key(scope), key)
  local note = packed and cmsgpack.unpack(packed)
  return note and note.ends == ends and note or nil
end

-- With no note, delete the key's.
function pause_notes.set(scope, key, note)
  db.hset(pause_notes.key(scope), key, note and cmsgpack.pack(note) or false)
end

-- A pause has passed to another scope or key.
function pause_notes.copy(from, key, ends, to, new_key)
  pause_notes.set(to, new_key, pause_notes.get(from, key, ends))
end

return pause_notes
