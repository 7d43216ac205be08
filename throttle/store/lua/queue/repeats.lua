-- Finds the held jobs of a line that have one `unique` value.
--
-- The lane's hash has their ids, joined, under `unique|<line><value>`. There is more than one only
-- while clocks disagree about which is the newer, see unique.lua.
local db = require('base.db')
local jobs = require('queue.jobs')
local repeats = {}
local ID_LENGTH, MOST = 12, 8

local function field_of(job)
  return 'unique|' .. job.line .. job.extra.unique
end

local function read(job)
  local ids, joined = {}, redis.call('HGET', job.lane.key, field_of(job))
  for from = 1, joined and #joined or 0, ID_LENGTH do
    ids[#ids + 1] = string.sub(joined, from, from + ID_LENGTH - 1)
  end
  return ids, joined
end

-- List a job if `sign` is 1, and take it off if it is -1. One that is crowded out merges no more.
function repeats.index(job, sign)
  local ids, joined = read(job)
  local listed = { sign > 0 and job.id or nil }
  for _, id in ipairs(ids) do
    if id ~= job.id and #listed < MOST then listed[#listed + 1] = id end
  end
  db.hset(job.lane.key, field_of(job), #listed > 0 and table.concat(listed), joined)
end

function repeats.of(job)
  local found = {}
  for _, id in ipairs(job.lane.held > 0 and read(job) or {}) do
    local held = jobs.get(id)
    if held and held.lane == job.lane and held.extra.unique == job.extra.unique then found[#found + 1] = held end
  end
  return found
end

return repeats
