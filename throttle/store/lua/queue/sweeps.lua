-- Wakes many lanes, a page in each call, as after a control or a deploy.
--
-- `meta.sweep` is the cursor of a sweep over all lanes, after a `+` if another must follow it.
local call = require('base.call')
local db = require('base.db')
local lanes = require('queue.lanes')
local rules = require('limits.rules')
local timers = require('base.timers')
local wakes = require('queue.wakes')
local sweeps = {}
local meta, now = call.meta, call.now
local PAGE = 50
local REST = 1000 -- For each lane, between two sweeps of several pages.

-- Its blocked lines too, if one of its rules has changed since they last were.
local function wake(lane)
  if lane.keyed then
    local swept_at, changed_at = redis.call('HGET', lane.key, 'swept_at'), 0
    for _, rule in ipairs(lane.rules) do
      changed_at = math.max(changed_at, rules.get(rule[1]).changed_at)
    end
    if changed_at >= (tonumber(swept_at) or 1) then
      lanes.set(lane, 'sweep', '0')
      db.hset(lane.key, 'swept_at', call.integer(now), swept_at)
    end
  end
  wakes.lane(lane, true)
end

-- Do a page of the sweep that is under way or wanted. Return when to call again.
function sweeps.step()
  local again, cursor = string.match(meta.sweep, '^(%+?)(.*)$')
  local count = redis.call('SCARD', call.prefix .. 'lanes')
  if cursor == '' and count > PAGE then
    local rests_until = (redis.call('HGET', KEYS[1], 'swept_at') or 0) + count * REST
    if rests_until > now then return rests_until end
    db.hset(KEYS[1], 'swept_at', call.integer(now))
  end
  if cursor == '' then
    again, cursor = '', '0'
  end
  local page = redis.call('SSCAN', call.prefix .. 'lanes', cursor, 'COUNT', count > PAGE and PAGE or 10 * PAGE)
  for _, id in ipairs(page[2]) do
    wake(lanes.get(id) or call.damaged('a lane is missing'))
  end
  meta.sweep = again .. (page[1] ~= '0' and page[1] or '')
  return meta.sweep ~= '' and now or call.FOREVER
end

function sweeps.all()
  meta.sweep = '+' .. string.gsub(meta.sweep, '^%+', '')
  db.hset(KEYS[1], 'swept_at', false)
  sweeps.step()
end

-- After a new limit, a pause or a resume, a rule's reservations, its lanes' times and its oversized
-- jobs may all be wrong.
function sweeps.rule_changed(rule)
  rule.changed_at = now
  db.hset(rule.key, 'changed_at', call.integer(now))
  timers.set('oversized', call.integer(now), now)
  if redis.call('SCARD', call.prefix .. 'lanes:' .. rule.name) > PAGE then return sweeps.all() end
  for _, lane in ipairs(lanes.members('lanes:' .. rule.name)) do
    wake(lane)
  end
end

return sweeps
