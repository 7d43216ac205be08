-- A lane holds the lines of one queue, priority and task spec. It exists while it has jobs.
-- The hash `lane:<id>` has:
--
-- text       its description, as the JSON that placement.py writes. `lane_texts` has a spare copy.
--            The lane's id is a digest of it, so its fields keep their names: `plan` is its task spec's id.
-- held       how many jobs it has
-- waits_on   the limiter in whose blocked set it is, see blocked_lanes.lua
-- checked    the epoch and manifest for which its task spec was last found to be in force
-- and the fields of blocked_lines.lua, sweeps.lua, weights.lua and unique.lua
local call = require('base.call')
local db = require('base.db')
local sets = require('base.sets')
local lanes = { texts_key = call.prefix .. 'lane_texts' }
local prefix = call.prefix
local cache = {}

local function index(lane, change)
  change(prefix .. 'lanes', lane.id)
  change(prefix .. 'queue:' .. lane.queue, lane.id)
  for _, rule in ipairs(lane.rules) do
    change(prefix .. 'lanes:' .. rule[1], lane.id)
  end
end

local function save(lane)
  lane.is_touched = false
  if lane.held > 0 then
    local held = call.integer(lane.held)
    db.hset(lane.key, 'held', held, lane.stored_held)
    lane.stored_held = held
  elseif lane.exists then
    if redis.call('EXISTS', lane.heads) == 1 then call.damaged('a lane has more jobs than it counts') end
    lane.exists, lane.stored_held = false, false
    db.delete(lane.key)
    db.hset(lanes.texts_key, lane.id, false)
    index(lane, sets.remove)
  end
end

-- Return a lane. With its description as `text`, it need not exist yet. Without, it may be nil.
function lanes.get(id, text)
  local lane = cache[id]
  if lane then return lane end
  local key = prefix .. 'lane:' .. id
  local fields = redis.call('HMGET', key, 'text', 'held', 'sweep', 'waits_on', 'checked')
  if not (fields[1] or text) then return nil end
  lane = cjson.decode(fields[1] or text)
  lane.id, lane.key, lane.text, lane.exists = id, key, fields[1] or text, fields[1] and true
  lane.held, lane.stored_held = tonumber(fields[2]) or 0, fields[2]
  lane.sweep, lane.waits_on, lane.checked = fields[3], fields[4], fields[5]
  lane.scope, lane.heads = 'task|' .. lane.task, prefix .. 'heads:' .. id
  lane.turns = { key = prefix .. 'turns:' .. id, lane = lane, grouped = true }
  cache[id] = lane
  return lane
end

-- Set one of the fields that `get` reads, or with false, delete it.
function lanes.set(lane, field, value)
  if lane.exists then db.hset(lane.key, field, value, lane[field]) end
  lane[field] = lane.exists and value
end

-- Return the lanes in one of the sets `lanes`, `queue:<queue>` and `lanes:<rule>`.
function lanes.members(set)
  local found = redis.call('SMEMBERS', prefix .. set)
  for i, id in ipairs(found) do
    found[i] = lanes.get(id) or call.damaged('a lane is missing')
  end
  return found
end

function lanes.count(lane, change)
  if not lane.exists then
    -- Its jobs' records have outlasted its hash.
    if redis.call('EXISTS', lane.heads) == 1 then call.damaged('a lane is missing') end
    lane.exists = true
    db.hset(lane.key, 'text', lane.text)
    db.hset(lanes.texts_key, lane.id, lane.text)
    index(lane, sets.add)
  end
  if not lane.is_touched then
    lane.is_touched = true
    call.at_exit(save, lane)
  end
  lane.held = lane.held + change
end

return lanes
