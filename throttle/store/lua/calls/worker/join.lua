-- Register a worker, or change what it declares.
--
-- In:  worker, ttl, capacity (its slots), host, and unless it is shutting down: manifest (an id), declared,
--      and `since`, which an earlier join returned. A shard may get the main partition's `dates`, and
--      its `since` if this `is_first`.
-- Out: since, dates, and the rules whose overrides this ended
--
-- A worker's record has its `manifest` (empty while it shuts down), its `capacity` and `host`, the `number` and
-- `answer` of its last poll, and what dispatch/extras.lua needs to verify it.
local call = require('base.call')
local db = require('base.db')
local declarations = require('workers.declarations')
local extras = require('dispatch.extras')
local hiding = require('limits.hiding')
local manifests = require('workers.manifests')
local owners = require('workers.owners')

local input = call.input
local record, since, manifest = owners.record(input.worker), tonumber(input.since) or call.now, input.manifest or ''
local before, must_join = unpack(redis.call('HMGET', record, 'manifest', 'must_join'))

owners.renew(input.worker, input.ttl)
owners.restore_last_poll(input.worker)
db.hset(record, 'manifest', manifest, before)
db.hset(record, 'must_join', false, must_join)
if input.manifest then
  local was_forgotten = must_join or input.since and not before and not input.is_first
  manifests.join(manifest, input.declared, input.worker, since, was_forgotten, input.dates)
end
if before and before ~= manifest then manifests.leave(before, input.worker) end
owners.reap()
db.hset(record, 'capacity', input.capacity)
db.hset(record, 'host', input.host)
db.hset(record, 'verified_at', call.integer(call.now))
db.hset(record, 'registration', input.manifest and extras.registration(manifest, input.declared.queues) or 0)
return {
  since = call.integer(since),
  dates = input.manifest and not call.is_shard and manifests.dates(manifest) or nil,
  salt = hiding.salt(input.salt),
  ended_overrides = declarations.ended_overrides,
}
