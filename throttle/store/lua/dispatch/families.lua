-- What recovery knows about the store's keys. A key's family is its name up to the first colon.
local call = require('base.call')
local families = {}
local run, prefix = redis.call, call.prefix

local function set_of(names)
  local set = {}
  for name in string.gmatch(names, '%S+') do
    set[name] = true
  end
  return set
end

-- Indexes and counts. They belong to one lane, or list lanes, or are shared by all lanes.
families.OF_LANE = set_of('lane line heads names keys turns blocked_lines blocks wakes shares')
families.LISTS_LANES = set_of('lanes queue schedule blocked outdated')
families.SHARED = set_of([[waiting owed places_held upcoming oversized singleton lock locked_out ids tag
  blocked_queues pool idle told users failed_index failed_counts failed_sizes failed_oldest failed_totals]])
-- What a worker writes when it joins.
families.DECLARED = set_of('owner manifests task_specs codes code_rules code_tasks queues')
-- What no job and no limit depends on.
families.HINTS = set_of([[history pool idle told signals notices last_poll would_hold callers calendars changes strikes
  pause_notes queues_left failed_dropped]])

function families.is_derived(family)
  return families.OF_LANE[family] or families.LISTS_LANES[family] or families.SHARED[family]
end

-- Return a key's family, and the rest of its name.
function families.of(key)
  if string.sub(key, 1, #prefix) == prefix then return string.match(key, '^([^:]*):?(.*)', #prefix + 1) end
end

-- Return the id of the lane that a key belongs to, or nil.
function families.lane_of(key)
  local family, subject = families.of(key)
  if family == 'shares' then return families.lane_of(prefix .. subject) end
  return families.OF_LANE[family] and string.match(subject, '[^|]*') or nil
end

-- Each reader gets a stored value and its field, and fails or returns false if it cannot be used.
local readers = {}

local function is_table(packed)
  return type((cmsgpack.unpack(packed))) == 'table'
end

local function begins_with_text(packed)
  return type((cmsgpack.unpack(packed))) == 'string'
end

local function is_object(json)
  return type(cjson.decode(json)) == 'table'
end

local function is_integer(text)
  return string.find(text, '^%-?%d+$')
end

local function is_description(json)
  local lane = cjson.decode(json)
  return lane.queue and lane.task and lane.rules and tonumber(lane.priority)
end

local function is_limit(json)
  local limit = cjson.decode(json)
  return string.match(limit.shape, '[^/]*') == limit.kind and tonumber(limit.count) and tonumber(limit.period)
end

readers.producer_places, readers.last_poll, readers.calendars, readers.blocks = is_table, is_table, is_table, is_table
readers.codes, readers.queues, readers.code_rules, readers.code_tasks = is_table, is_table, is_limit, is_object
readers.task_specs, readers.manifests, readers.pause_notes = is_table, is_table, is_table
readers.signals, readers.told = begins_with_text, begins_with_text
readers.notices, readers.lane_texts, readers.history = is_object, is_description, is_integer

local NUMBERS = set_of([[held running arrived started granted succeeded failed ran_ms waited_ms extra_units
  used_at ttl renewed_at verified_at registration capacity audited_at swept_at elected_at failed_bytes]])

local function has_sound_numbers(value, field)
  if field == 'sweep' then return string.find(value, '^%+?%d*$') end
  return not (NUMBERS[field] or string.find(field, '^wait%d')) or is_integer(value)
end
readers.owner = has_sound_numbers

function readers.meta(value, field)
  if field == 'election' or field == 'keeping' then return is_table(value) end
  return has_sound_numbers(value, field)
end

function readers.rule(value, field)
  if field == 'limit' or field == 'agreed' then return is_limit(value) end
  if field == 'sides' then return is_object(value) end
  if field == 'phase' then return is_table(value) end
  if field == 'replaces' then return string.find(value, '^%d+ %d+ ') end
  return has_sound_numbers(value, field)
end

function readers.lane(value, field)
  if field == 'text' then return is_description(value) end
  if string.find(field, '^weight|') or string.find(field, '^room|') then return is_table(value) end
  return has_sound_numbers(value, field)
end

function readers.jobs(packed)
  local lane, line, costs, task_id, since, extra, message = cmsgpack.unpack(packed)
  local has_description = run('HEXISTS', prefix .. 'lane_texts', lane) + run('EXISTS', prefix .. 'lane:' .. lane) > 0
  local has_parts = type(costs) == 'table' and type(extra) == 'table' and task_id and message
  return has_description and has_parts and string.find(line, '|', 1, true) and tonumber(since)
end

function readers.leases(packed, field)
  if string.sub(field, 1, 1) == '!' then return true end
  local grant = cmsgpack.unpack(packed)
  return grant == false or type(grant[2]) == 'table'
end

function readers.limiter(packed)
  local state = cmsgpack.unpack(packed)
  for field, value in pairs(state) do
    if (type(value) == 'string') ~= (field == 'shape') then return false end
  end
  return state.shape and state.born and state.expires_at
end

function readers.pool(packed)
  local state = cmsgpack.unpack(packed)
  return state.used[1] and state.hints.ends[1] and state.savers and state.sets and tonumber(state.since)
end

function readers.log(value, field)
  if string.sub(field, 1, 1) == 'b' then return tonumber(value) end
  local time, cost, more = cmsgpack.unpack(value)
  return tonumber(time) and tonumber(cost) and not more
end

function readers.overrides(packed)
  return tonumber(cmsgpack.unpack(packed).ends)
end

readers.failed_totals, readers.failed_dropped = is_integer, is_table

function readers.failed(packed)
  local _, _, _, _, _, demands, discard, extra, size, message = cmsgpack.unpack(packed)
  return type(demands) == 'table' and type(discard) == 'table' and type(extra) == 'table' and tonumber(size) and message
end

function readers.discarded(packed)
  local discarded = cmsgpack.unpack(packed)
  return discarded.task and discarded.discard and type(discarded.message) == 'string'
end

-- Whether a string, a field of a hash or an item of a list has the form that its key calls for.
function families.is_readable(key, value, field)
  local family, subject = families.of(key)
  if family == 'before' then return families.is_readable(prefix .. subject, value, field) end
  if not readers[family] then return true end
  local has_read, is_sound = pcall(readers[family], value, field)
  return has_read and is_sound and true or false
end

return families
