-- Owners of leases: workers, callers with a Concurrency permit, and `requeue`.
--
-- The sorted set `owners` says when each is presumed dead. `owner:<id>` has its `ttl`, and
-- whether that has been `graced` with a fresh one after an outage. For a worker's other fields, see
-- calls/worker/.
--
-- A worker that is presumed dead may only be cut off, and then repeats a poll whose answer it never
-- got. So `last_poll:<id>` keeps that poll's number and answer for a day, or until it joins again.
local call = require('base.call')
local db = require('base.db')
local elections = require('workers.elections')
local leases = require('workers.leases')
local manifests = require('workers.manifests')
local notifier = require('queue.notifier')
local returns = require('workers.returns')
local owners = { key = call.prefix .. 'owners' }
local run, now, integer, SECOND = redis.call, call.now, call.integer, call.SECOND
local MOST_RETURNED = 32
local LAST_POLL_TTL = '86400000'

function owners.record(id)
  return call.prefix .. 'owner:' .. id
end

function owners.renew(id, ttl)
  local record = owners.record(id)
  db.zset(owners.key, id, integer(now + ttl))
  db.hset_all(
    record,
    { 'ttl', integer(ttl), 'graced', '', 'renewed_at', integer(now) },
    run('HMGET', record, 'ttl', 'graced', 'renewed_at')
  )
end

-- End some of an owner's leases, and forget it once it has none. Return whether it has none.
function owners.dismiss(id)
  local manifest = run('HGET', owners.record(id), 'manifest')
  db.delete(owners.record(id))
  if manifest then manifests.leave(manifest, id) end
  local tokens, done = leases.tokens(id), 0
  while tokens[done + 1] and done < MOST_RETURNED and (done == 0 or not call.is_full()) do
    done = done + 1
    returns.lose(id, tokens[done])
  end
  db.zset(owners.key, id, done < #tokens and '0')
  return done == #tokens
end

-- Have every worker but this one join again.
function owners.recall_workers(but)
  for _, id in ipairs(run('ZRANGE', owners.key, '0', '-1')) do
    local is_worker = id ~= but and run('HEXISTS', owners.record(id), 'manifest') == 1
    if is_worker then db.hset(owners.record(id), 'must_join', '1') end
  end
end

local function last_poll_key(id)
  return call.prefix .. 'last_poll:' .. id
end

local function keep_last_poll(id)
  local poll = run('HMGET', owners.record(id), 'number', 'answer')
  if poll[1] then db.set(last_poll_key(id), cmsgpack.pack(poll), LAST_POLL_TTL) end
end

function owners.restore_last_poll(id)
  local packed = run('GET', last_poll_key(id))
  if not packed then return end
  local number, answer = unpack(cmsgpack.unpack(packed))
  db.hset(owners.record(id), 'number', number)
  db.hset(owners.record(id), 'answer', answer)
  db.delete(last_poll_key(id))
end

local function has_restarted(silence)
  local info = redis.pcall('INFO', 'server')
  local uptime = type(info) == 'string' and string.match(info, 'uptime_in_seconds:(%d+)')
  return not uptime or uptime * SECOND <= silence + SECOND
end

-- Nobody has been heard for a while, which may have been an outage of the store. Every lease gets a
-- fresh TTL, once. To a caller in `acquire`, silence among other callers is normal.
local function forgive(silence, is_caller)
  for _, id in ipairs(run('ZRANGE', owners.key, '-inf', integer(now + silence), 'BYSCORE')) do
    local ttl, graced, manifest = unpack(run('HMGET', owners.record(id), 'ttl', 'graced', 'manifest'))
    if ttl and silence > ttl / 2 and graced == '' and (manifest or not is_caller or has_restarted(silence)) then
      db.zset(owners.key, id, integer(now + ttl))
      db.hset(owners.record(id), 'graced', '1', graced)
    end
  end
end

-- Presume one silent owner dead, and take a step in any election. Return whether there may be more to do.
function owners.reap(is_caller)
  local silence = now - call.meta.heard
  if silence > SECOND / 2 then forgive(silence, is_caller) end
  call.meta.heard = now
  local id = run('ZRANGE', owners.key, '-inf', integer(now), 'BYSCORE', 'LIMIT', '0', '1')[1]
  if id then
    keep_last_poll(id)
    owners.dismiss(id)
  end
  local is_electing = (id or not is_caller) and elections.step()
  return id ~= nil or is_electing
end

function owners.is_live(id)
  local deadline = tonumber(run('ZSCORE', owners.key, id))
  return deadline and deadline > now and run('HGET', owners.record(id), 'graced') == ''
end

local counted = {}

local function count_members(manifest)
  local found = { live = 0, idle = 0, slots = 0 }
  for _, worker in ipairs(run('SMEMBERS', manifests.members_key(manifest))) do
    if owners.is_live(worker) then
      found.live, found.slots = found.live + 1, found.slots + (run('HGET', owners.record(worker), 'capacity') or 0)
      if run('ZSCORE', notifier.idle_key(manifest), worker) then found.idle = found.idle + 1 end
    end
  end
  return found
end

-- Return how many live workers consume a queue, how many of those have a free slot, and their slots.
function owners.count_workers(queue)
  local live, idle, slots = 0, 0, 0
  for _, manifest in ipairs(run('SMEMBERS', call.prefix .. 'consumers:' .. queue)) do
    local found = counted[manifest] or count_members(manifest)
    counted[manifest] = found
    live, idle, slots = live + found.live, idle + found.idle, slots + found.slots
  end
  return live, idle, slots
end

return owners
