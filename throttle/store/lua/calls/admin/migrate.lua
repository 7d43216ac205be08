-- Say how far this partition is from today's format. It is the only call that works on an older one.
-- In:  advance, to begin the migration if no old owner is live, or to do its next step. Without it,
--      nothing changes.
-- Out: state    `old`, `migrating` or `current`
--      jobs, done   how many are held, and how many of those have been migrated
--      live     in an old partition, see format1.live_owners
--      map      without `advance`, see homes.describe
local call = require('base.call')
local format1 = require('dispatch.format1')
local homes = require('workers.homes')
local jobs = require('queue.jobs')
local rebuild = require('dispatch.rebuild')

local map = not call.input.advance and homes.describe() or nil
if call.is_old_format then
  local live = format1.live_owners()
  if not call.input.advance or live.wait > 0 then
    call.is_read_only = true
    return { state = 'old', jobs = format1.count_jobs(), done = 0, live = live, map = map }
  end
  rebuild.begin_migration()
elseif call.input.advance and rebuild.is_migration() then
  rebuild.step()
else
  call.is_read_only = true
end

local progress, held = rebuild.progress(), redis.call('HLEN', jobs.key)
if not progress.is_migration then return { state = 'current', jobs = held, done = held, map = map } end
return { state = 'migrating', jobs = held, done = math.min(progress.jobs_done or 0, held), map = map }
