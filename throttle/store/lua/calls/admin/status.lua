-- One rule's counters, controls and busiest keys.
-- In:  rule, tasks (those that use it), only (one of them, if just its jobs count), minutes (of history)
-- Out: see store/admin/statuses.py. If the rule has many lanes, also `next`. A call with that gives only the
--      `held` and `oldest` of further lanes.
local call = require('base.call')
local callers = require('limits.callers')
local codes = require('workers.codes')
local counters = require('base.counters')
local hashes = require('base.hashes')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local manifests = require('workers.manifests')
local overrides = require('limits.overrides')
local owners = require('workers.owners')
local pages = require('base.pages')
local pause_reports = require('limits.pause_reports')
local pauses = require('limits.pauses')
local rules = require('limits.rules')
local set_limits = require('limits.set_limits')
local shadow = require('limits.shadow')
local run, now, input, ALL = redis.call, call.now, call.input, call.ALL
local BUSIEST, CONTROLS, MOST_SORTED, MOST_SIDES, WORKERS_A_SIDE = 20, 100, 1000, 50, 10
local MOST_LANES = 100

local rule, second = rules.get(input.rule), math.floor(now / call.SECOND)
local held, oldest = 0, nil
local function add_lane(id)
  local lane = lanes.get(id) or call.damaged('a lane is missing')
  if (input.only or lane.task) ~= lane.task then return end
  held = held + lane.held
  local line, score = unpack(run('ZRANGE', lane.heads, '0', '0', 'WITHSCORES'))
  local since = line and tonumber(score) <= now and lines.first(lane, line).since
  if since and since <= now then oldest = math.max(oldest or 0, now - since) end
end
local next_page = pages.visit(input.next, MOST_LANES, { { 'SSCAN', call.prefix .. 'lanes:' .. rule.name, add_lane } })
if input.next then return { held = held, oldest = oldest, next = next_page } end

local found = {
  fields = hashes.as_map(run('HGETALL', rule.key)),
  now = call.integer(now),
  bounds = counters.WAIT_BOUNDS,
  busiest = {},
  overrides = {},
  pauses = {},
  history = {},
  sides = {},
  held = held,
  oldest = oldest,
  next = next_page,
  key_pauses = 0,
  key_overrides = 0,
  set_limits = run('ZCARD', set_limits.key(rule.name)),
}
found.fields.phase, found.fields.last_pause = nil, nil -- They are not text.
if not rule.declared then return found end
local is_enforced = rules.is_enforced(rule)

local function describe_side(side)
  local workers, hosts = 0, {}
  for _, manifest in ipairs(run('SMEMBERS', codes.part_key(side.code, 'manifests'))) do
    local members = manifests.members_key(manifest)
    workers = workers + run('SCARD', members)
    for _, worker in ipairs(#hosts < WORKERS_A_SIDE and run('SRANDMEMBER', members, WORKERS_A_SIDE) or {}) do
      hosts[#hosts + 1] = run('HGET', owners.record(worker), 'host') or nil
    end
  end
  return { limit = side.limit, workers = workers, hosts = hosts }
end

for i, side in ipairs(cjson.decode(found.fields.sides or '[]')) do
  if i > MOST_SIDES then break end
  found.sides[i] = describe_side(side)
end

found.busiest = run('ZRANGE', call.prefix .. 'waiting:' .. rule.name, '0', BUSIEST - 1, 'REV')
for _, key in ipairs(callers.keys(rule.name, BUSIEST - #found.busiest)) do
  found.busiest[#found.busiest + 1] = key
end
if not is_enforced then found.hit = run('ZRANGE', shadow.keys_key(rule.name), '0', BUSIEST - 1, 'REV') end

-- The same ones each time: the first by name, or of very many, the first that the hash holds.
local function overridden_keys(key)
  local keys = {}
  if run('HLEN', key) <= MOST_SORTED then
    keys = run('HKEYS', key)
  else
    for each in pairs(hashes.as_map(run('HSCAN', key, '0', 'COUNT', CONTROLS)[2])) do
      keys[#keys + 1] = each
    end
  end
  local chosen = { ALL }
  table.sort(keys)
  for _, each in ipairs(keys) do
    chosen[#chosen + 1] = each ~= ALL and #chosen <= CONTROLS and each or nil
  end
  return chosen
end

local key = overrides.key(rule.name)
found.key_overrides = run('HLEN', key) - run('HEXISTS', key, ALL)
local keys = overridden_keys(key)
for i, packed in ipairs(run('HMGET', key, unpack(keys))) do
  local limit = packed and cmsgpack.unpack(packed)
  if limit and limit.ends > now then
    table.insert(found.overrides, { key = keys[i], limit = limit.text, ends = call.delay(limit.ends) })
  elseif limit and keys[i] == ALL then -- No call has yet carried out its timer.
    found.lapsed_override = { limit = limit.text, second = math.floor(limit.ends / call.SECOND) }
  end
end

local function list_pauses(scope)
  if run('EXISTS', pauses.key(scope)) == 0 then return end
  local paused = hashes.as_map(run('ZRANGE', pauses.key(scope), '0', CONTROLS - 1, 'REV', 'WITHSCORES'))
  paused[ALL] = pauses.ends(scope, ALL)
  found.key_pauses = found.key_pauses
    + run('ZCOUNT', pauses.key(scope), '(' .. call.integer(now), '+inf')
    - (paused[ALL] > now and 1 or 0)
  for each, ends in pairs(paused) do
    ends = tonumber(ends)
    if ends > now then table.insert(found.pauses, pause_reports.describe(scope, each, ends)) end
  end
end

list_pauses('rule|' .. rule.name)
for _, task in ipairs(input.tasks) do
  list_pauses('task|' .. task)
end

local last = math.floor(second / 60)
for minute = last - (is_enforced and input.minutes or counters.HISTORY_MINUTES), last do
  table.insert(
    found.history,
    { minute, run('HGETALL', string.format('%shistory:%s|%d', call.prefix, rule.name, minute)) }
  )
end
return found
