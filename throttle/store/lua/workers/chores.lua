-- The work of a deploy that grows with the number of keys that have a pause or a limit. It is done in pages.
--
-- The sorted set `chores` has each one's kind and arguments, in the order of KINDS. So one that many tasks
-- ask for is done once.
local call = require('base.call')
local db = require('base.db')
local overrides = require('limits.overrides')
local pause_transfer = require('limits.pause_transfer')
local set_limits = require('limits.set_limits')
local chores = { key = call.prefix .. 'chores' }

local function delete(_, scope)
  pause_transfer.delete(scope)
end

-- Each has a function that takes a cursor and the arguments, and returns the next cursor if there is more.
local KINDS = {
  forget_carried = { order = 1, run = pause_transfer.forget_carried },
  copy_to_dormant = { order = 2, run = pause_transfer.copy_to_dormant },
  hide_keys = { order = 3, run = pause_transfer.hide_keys },
  copy_keys = { order = 4, run = pause_transfer.copy_keys },
  make_dormant = { order = 5, run = pause_transfer.make_dormant },
  delete = { order = 6, run = delete },
  time_overrides = { order = 7, run = overrides.set_timers },
  pass_set_limits = { order = 8, run = set_limits.pass_on },
}

function chores.add(kind, ...)
  db.zset(chores.key, cmsgpack.pack(kind, ...), KINDS[kind].order)
end

-- Do a page of the first chore, if there is one, and return whether there was. `progress` keeps the place.
function chores.step(progress)
  local chore = progress.chore or redis.call('ZRANGE', chores.key, '0', '0')[1]
  if not chore then return false end
  local parts = { cmsgpack.unpack(chore) }
  local cursor = KINDS[parts[1]].run(progress.chore_cursor or '0', unpack(parts, 2))
  progress.chore, progress.chore_cursor = cursor and chore, cursor
  if not cursor then db.zset(chores.key, chore, false) end
  return true
end

return chores
