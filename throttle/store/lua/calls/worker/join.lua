-- Register a worker, or change what it declares. That may take several calls: see `join` in manifests.py.
--
-- In:  worker, ttl, capacity (its slots), host, keeping (see queue/failed.lua), and unless it is shutting down:
--      manifest (an id), app, queues, the `counts` of its code's rules and tasks, perhaps a `page` of those and
--      whether that `is_last`, and `since`, which an earlier join returned. A shard may get the main partition's
--      date of the code as JSON in `dates`, and its `since` if this `is_first`.
-- Out: since, dates, salt, the rules whose overrides this ended, and whether it `wants_code` or has `more` to do
--
-- A worker's record has its `manifest` (empty while it shuts down), its `capacity` and `host`, the `number` and
-- `answer` of its last poll, and what poll.lua needs to verify it.
local call = require('base.call')
local codes = require('workers.codes')
local db = require('base.db')
local declarations = require('workers.declarations')
local elections = require('workers.elections')
local failed = require('queue.failed')
local hiding = require('limits.hiding')
local manifests = require('workers.manifests')
local owners = require('workers.owners')

local input = call.input
local record, since, manifest = owners.record(input.worker), tonumber(input.since) or call.now, input.manifest or ''
local before, must_join = unpack(redis.call('HMGET', record, 'manifest', 'must_join'))

-- If this brings back a key that was evicted, the workers of other codes can no longer see that it was.
local function store_page()
  local shared_keys = manifests.count_shared_keys()
  manifests.store_code(manifest, input.page)
  local has_more_keys = shared_keys < manifests.SHARED_KEYS and manifests.count_shared_keys() > shared_keys
  if has_more_keys and codes.live()[2] then owners.recall_workers(input.worker) end
end

-- Return whether all of the code is stored. A worker that the store had forgotten sends all of it again.
local function declare()
  local anew = must_join or input.since and not before and not input.is_first
  manifests.join(manifest, input.worker, input.app, since, input.dates and tonumber(cjson.decode(input.dates)))
  if anew or not manifests.has_code(manifest, input.counts) then
    if input.page then store_page() end
    if not (input.is_last and manifests.has_code(manifest, input.counts)) then
      db.hset(record, 'must_join', anew and '1' or false)
      return false
    end
    anew = true
  end
  manifests.consume(manifest, input.app, input.queues, anew)
  return true
end

failed.configure(input.keeping)
owners.renew(input.worker, input.ttl)
owners.restore_last_poll(input.worker)
db.hset(record, 'manifest', manifest, before)
db.hset(record, 'must_join', false, must_join)
local is_declared = not input.manifest or declare()
if before and before ~= manifest then manifests.leave(before, input.worker) end
if is_declared then owners.reap() end
db.hset(record, 'capacity', input.capacity)
db.hset(record, 'host', input.host)
db.hset(record, 'verified_at', call.integer(call.now))
db.hset(record, 'registration', input.manifest and manifests.registration(manifest, input.worker, input.queues) or 0)
return {
  since = call.integer(since),
  dates = input.manifest and not call.is_shard and call.integer(codes.get(codes.of_manifest(manifest)).since) or nil,
  salt = hiding.salt(input.salt),
  ended_overrides = declarations.ended_overrides,
  wants_code = not is_declared or nil,
  more = is_declared and input.manifest and elections.is_under_way() or nil,
}
