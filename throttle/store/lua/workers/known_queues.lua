-- The hash `queues` has each queue that workers consume or have consumed: the `app` that came to it last,
-- and once it has neither workers nor jobs, when it was found so (`idle_since`).
--
-- Messages may pile up in the broker for a queue that is forgotten here. So that they can be shown, the sorted
-- set `queues_left` has the last few queues to lose their last worker, by when. It expires.
local call = require('base.call')
local codes = require('workers.codes')
local db = require('base.db')
local discards = require('queue.discards')
local hashes = require('base.hashes')
local known_queues = { key = call.prefix .. 'queues' }
local run, prefix = redis.call, call.prefix
local KEPT_IDLE = 86400 * call.SECOND
local LEFT_KEY, MOST_LEFT, LEFT_TTL = prefix .. 'queues_left', 50, 7 * 86400000
local all

function known_queues.all()
  all = all or hashes.unpack_all(known_queues.key)
  return all
end

local function set(queue, entry)
  db.hset(known_queues.key, queue, entry and cmsgpack.pack(entry))
  all = nil
end

function known_queues.add(queue, app)
  set(queue, { app = app })
end

function known_queues.left()
  return run('ZRANGE', LEFT_KEY, '0', '-1')
end

function known_queues.note_left(queue)
  if call.is_shard then return end
  db.zset(LEFT_KEY, queue, call.integer(call.now))
  if run('ZCARD', LEFT_KEY) > MOST_LEFT then db.zset(LEFT_KEY, run('ZRANGE', LEFT_KEY, '0', '0')[1], false) end
  db.expire(LEFT_KEY, LEFT_TTL)
end

local function is_live(app)
  for _, code in ipairs(codes.live()) do
    if code.app == app and next((codes.queues(code))) then return true end
  end
  return false
end

-- Forget an idle queue at once if its app goes on without it, and after a day if only other apps do.
function known_queues.forget_if_idle(queue)
  local uses = run('EXISTS', prefix .. 'consumers:' .. queue, prefix .. 'queue:' .. queue, discards.key(queue))
  if uses > 0 then return end
  local packed, signals_key = run('HGET', known_queues.key, queue), prefix .. 'signals:' .. queue
  if not (packed and codes.live()[1]) then return end
  local entry = cmsgpack.unpack(packed)
  entry.idle_since = entry.idle_since or call.now
  local is_left = is_live(entry.app) and run('EXISTS', signals_key) == 0
  if not is_left and call.now < entry.idle_since + KEPT_IDLE then return set(queue, entry) end
  set(queue, false)
  db.delete(signals_key)
  db.delete(prefix .. 'outdated:' .. queue)
end

return known_queues
