-- A page of the live workers, in groups that declare the same.
-- In:  after the first page, the `next` of the one before; or a `code`, to get only the names of its `tasks`
-- Out: groups by manifest: {code, queues, hosts, slots (0 if some worker does not say), busy, rate_limited (a
--      set of tasks)}, and `next`
local call = require('base.call')
local codes = require('workers.codes')
local leases = require('workers.leases')
local manifests = require('workers.manifests')
local owners = require('workers.owners')
local pages = require('base.pages')
local MOST = 20

local groups = {}
local function add_group(id)
  local group, is_known = { code = codes.of_manifest(id), hosts = {}, slots = 0, busy = 0, rate_limited = {} }, true
  for _, worker in ipairs(redis.call('SMEMBERS', manifests.members_key(id))) do
    if owners.is_live(worker) then
      local capacity, host, passed_over =
        unpack(redis.call('HMGET', owners.record(worker), 'capacity', 'host', 'passed_over'))
      for task in pairs(passed_over and cmsgpack.unpack(passed_over) or {}) do
        group.rate_limited[task] = true
      end
      capacity = tonumber(capacity) or 0
      group.slots, is_known = group.slots + capacity, is_known and capacity > 0
      -- A job that has begun has two fields.
      group.busy = group.busy + math.min(capacity, math.ceil(redis.call('HLEN', leases.key(worker)) / 2))
      table.insert(group.hosts, host or '')
    end
  end
  if not group.hosts[1] then return end
  group.slots = is_known and group.slots or 0
  group.queues = cmsgpack.unpack(redis.call('HGET', manifests.key, id))
  groups[id] = group
end

if call.input.code then return { tasks = redis.call('HKEYS', codes.part_key(call.input.code, 'tasks')) } end
return { next = pages.visit(call.input.next, MOST, { { 'HSCAN', manifests.key, add_group } }), groups = groups }
