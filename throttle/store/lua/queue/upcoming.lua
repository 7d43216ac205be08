-- Jobs that are not yet due, under rules of which one has a `max_waiting`. `upcoming:<rule>|<key>` has
-- their ids by when they are due, so that a producer can be told now whether there will be room then.
local call = require('base.call')
local db = require('base.db')
local upcoming = {}

local function key_of(rule, key)
  return call.prefix .. 'upcoming:' .. rule .. '|' .. key
end

-- List a delayed job if `sign` is 1, and take it off if it is -1.
function upcoming.index(job, sign)
  for _, demand in ipairs(job.lane.bounded and job.demands or {}) do
    db.zset(key_of(demand.rule, demand.key), job.id, sign > 0 and call.integer(job.since))
  end
end

-- How many are due less than `within` before or after `time`.
function upcoming.near(rule, key, time, within)
  return redis.call('ZCOUNT', key_of(rule, key), '(' .. call.integer(time - within), '(' .. call.integer(time + within))
end

return upcoming
