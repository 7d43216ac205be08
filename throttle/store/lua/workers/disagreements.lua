-- While live workers disagree on a rule's figures, the lower rate and the lower burst hold.
--
-- The rule keeps the declaration that was agreed on before, with its kind and its options, and the others
-- only lower it. So a worker that strays in can end no override and fail no job.
local constants = require('base.constants')

local disagreements = {}
local LARGEST = 1e300 -- JSON has no infinity.

local function size_text(size)
  return size and string.format('%s %s %s', size.count, size.period, size.burst or '') or 'paused'
end

-- Return a text that is the same for two declared limits if they agree.
function disagreements.figures(limit)
  local parts = { limit.kind, size_text(limit), limit.unenforced and 'unenforced' or '', limit.schedule or '' }
  for _, entry in ipairs(limit.during or {}) do
    parts[#parts + 1] = size_text(entry.limit)
  end
  return table.concat(parts, '|')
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
    if other.show_keys == false then limit.show_keys = false end
    if not (other.unenforced and is_any_enforced) then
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
