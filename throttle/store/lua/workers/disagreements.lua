-- While live workers disagree on a rule's figures, the lower rate and the lower burst hold.
--
-- The rule keeps the declaration that was agreed on before, with its kind and its options, and the others
-- only lower it. So a worker that strays in can end no override and fail no job.
local constants = require('base.constants')

local disagreements = {}
local LARGEST = 1e300 -- JSON has no infinity.

local function size_text(size)
  if size and size.unlimited then return 'unlimited' end
  return size and string.format('%s %s %s', size.count, size.period, size.burst or '') or 'paused'
end

-- Return a text that is the same for two declared limits if they agree.
function disagreements.figures(limit)
  local parts = { limit.kind, size_text(limit), limit.unenforced and 'unenforced' or '', limit.schedule or '' }
  for _, entry in ipairs(limit.during or {}) do
    parts[#parts + 1] = size_text(entry.limit)
  end
  local own = {}
  for key, size in pairs(limit.limits or {}) do
    own[#own + 1] = key .. ' ' .. size_text(size)
  end
  table.sort(own)
  return table.concat(parts, '|') .. '|' .. table.concat(own, '|')
end

local function is_window(size)
  return not string.find(size.kind, 'bucket$')
end

-- How much may start at once. A LeakyBucket has no such figure.
local function burst_of(size)
  return size.burst or is_window(size) and size.count or LARGEST
end

-- Lower one size to another, which may be of another kind.
local function lower(own, other)
  if other.unlimited then return end
  if own.unlimited and (own.period == 0) == (other.period == 0) then
    own.count, own.unlimited = LARGEST, nil
  end
  if own.period == 0 or other.period == 0 then
    own.count = own.period == other.period and math.min(own.count, other.count) or own.count
    return
  end
  local burst = math.min(burst_of(own), burst_of(other))
  if other.count / other.period < own.count / own.period then
    if own.calendar and not other.calendar then -- Not every period fits the clock.
      own.count = other.count / other.period * own.period
    else
      own.count, own.period, own.calendar = other.count, other.period, own.calendar and other.calendar
    end
  end
  own.burst = own.burst and burst
  if not is_window(own) then return end
  local count = math.max(1, math.floor(math.min(own.count, burst)))
  own.count, own.period = count, own.calendar and own.period or math.floor(own.period * count / own.count + 0.5)
end

local function lower_schedule(own, other)
  for i, entry in ipairs(own.during or {}) do
    local size = other
    if other.schedule == own.schedule then size = other.during[i].limit end
    if entry.limit and size then
      lower(entry.limit, size)
    else
      entry.limit = nil
    end
  end
end

local function copy_size(size)
  local copy = {}
  for _, field in ipairs({ 'kind', 'count', 'period', 'burst', 'calendar', 'unlimited' }) do
    copy[field] = size[field]
  end
  return copy
end

-- A key that has an entry in `limits` on only one side has the rule's limit on the other.
local function lower_key_limits(own, other)
  local entries, others = own.limits or {}, other.limits or {}
  for key in pairs(others) do
    entries[key] = entries[key] or copy_size(own)
  end
  for key, size in pairs(entries) do
    lower(size, others[key] or other)
  end
  own.limits = next(entries) and entries
end

-- Return the text of the limit that holds, given the one that was `agreed` and all the live `versions`.
function disagreements.lowest(agreed, versions)
  local limit = cjson.decode(agreed)
  local is_any_enforced = false -- If none is, an operator may still switch the rule on.
  for _, version in ipairs(versions) do
    is_any_enforced = is_any_enforced or not cjson.decode(version.limit).unenforced
  end
  limit.largest_disputed = 0
  for _, version in ipairs(versions) do
    local other = cjson.decode(version.limit)
    limit.largest_disputed = math.max(limit.largest_disputed, other.largest or burst_of(other))
    if limit.unenforced and not other.unenforced then limit.unenforced = nil end
    for _, size in pairs(other.limits or {}) do
      limit.largest_disputed = math.max(limit.largest_disputed, size.unlimited and LARGEST or burst_of(size))
    end
    if other.show_keys == false then limit.show_keys = false end
    if not (other.unenforced and is_any_enforced) then
      lower_key_limits(limit, other)
      lower(limit, other)
      lower_schedule(limit, other)
    end
  end
  limit.shape = string.format('%s/%d', limit.kind, limit.period)
  if not limit.chosen_margin then
    limit.margin = math.floor(math.min(limit.period * constants.MARGIN_SHARE, constants.WIDEST_DEFAULT_MARGIN))
  end
  limit.shard = cjson.decode(versions[1].limit).shard -- Where its jobs go is up to the newest.
  return cjson.encode(limit)
end

return disagreements
