-- Recover from damage.
-- In:  action   `step` does the next step of the rebuild that is under way, if there is one
--               `begin` begins an operator's repair: all that was set aside comes back, and all is rebuilt
--               `remedy` acts on a `verdict` of dispatch/blame.lua, which has this `cause`
-- Out: after `remedy`, `what` it has set aside, if anything. Otherwise whether a rebuild `is_under_way`,
--      and the result of the last one as `repaired`.
local blame = require('dispatch.blame')
local call = require('base.call')
local rebuild = require('dispatch.rebuild')
local remedies = require('dispatch.remedies')

local input = call.input
if input.action == 'remedy' then return { what = remedies.apply(blame.read(input.verdict), input.cause) } end
if rebuild.is_migration() then call.refuse('OUTDATED ') end
if input.action == 'begin' then
  rebuild.begin('an operator asked for it', true)
elseif call.meta.rebuild then
  rebuild.step()
end
return { is_under_way = rebuild.is_under_way(), repaired = redis.call('HGET', KEYS[1], 'repaired') or nil }
