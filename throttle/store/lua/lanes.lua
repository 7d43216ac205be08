-- A lane holds the lines of one queue, task, priority and set of rules. It exists while it has jobs.
local lanes = {}
local cache, by_rule = {}, {}

local function index(lane, command)
  run(command, prefix .. 'lanes', lane.id)
  run(command, prefix .. 'queue:' .. lane.queue, lane.id)
  for _, rule in ipairs(lane.rules) do
    run(command, prefix .. 'lanes:' .. rule[1], lane.id)
    by_rule[rule[1]] = nil
  end
end

local function save(lane)
  if lane.held > 0 then
    run('HSET', lane.key, 'held', lane.held)
  elseif lane.exists then
    run('DEL', lane.key)
    index(lane, 'SREM')
  end
end

-- Return a lane. With its description as `text`, it need not exist yet.
function lanes.get(id, text)
  local lane = cache[id]
  if lane then return lane end
  local key = prefix .. 'lane:' .. id
  local fields = run('HMGET', key, 'text', 'held', 'sweep')
  lane = cjson.decode(fields[1] or text)
  lane.id, lane.key, lane.text, lane.exists = id, key, fields[1] or text, fields[1] and true
  lane.held, lane.sweep = tonumber(fields[2]) or 0, fields[3]
  lane.scope = 'task|' .. lane.task
  lane.heads, lane.places = prefix .. 'heads:' .. id, prefix .. 'places:' .. id
  lane.turns = {key = prefix .. 'turns:' .. id, grouped = true}
  cache[id] = lane
  return lane
end

function lanes.find(id)
  return (cache[id] or run('EXISTS', prefix .. 'lane:' .. id) == 1) and lanes.get(id) or nil
end

local function members(key)
  local found = run('SMEMBERS', key)
  for i, id in ipairs(found) do found[i] = lanes.get(id) end
  return found
end

function lanes.all()
  return members(prefix .. 'lanes')
end

function lanes.of_queue(queue)
  return members(prefix .. 'queue:' .. queue)
end

function lanes.of_rule(name)
  by_rule[name] = by_rule[name] or members(prefix .. 'lanes:' .. name)
  return by_rule[name]
end

function lanes.count(lane, change)
  if not lane.exists then
    lane.exists = true
    run('HSET', lane.key, 'text', lane.text)
    index(lane, 'SADD')
  end
  if not lane.touched then
    lane.touched = true
    at_exit(function() save(lane) end)
  end
  lane.held = lane.held + change
end

return lanes
