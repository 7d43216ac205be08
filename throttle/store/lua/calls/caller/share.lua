-- Give a `spend` the permits that its job or block was granted for its first call. Nothing changes.
-- In:  rules, and a grant (see leases.find_grant)
-- Out: the part of the grant that is for those rules as a blob, unless the lease has been lost
local call = require('base.call')
local grants = require('limits.grants')
local leases = require('workers.leases')

local grant, is_wanted, charges = leases.find_grant(), {}, {}
if not grant then return {} end
for _, name in ipairs(call.input.rules) do
  is_wanted[name] = true
end
for _, charge in ipairs(grant.charges) do
  if is_wanted[charge.rule] then charges[#charges + 1] = charge end
end
call.attach(cmsgpack.pack(grants.to_stored({ time = grant.time, charges = charges })))
