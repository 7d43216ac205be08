-- The provider has told a job or a caller how much of its quotas is left.
-- In: rule, quotas (see quotas.follow), and a grant (see leases.find_grant)
local call = require('base.call')
local feedback = require('limits.feedback')
local leases = require('workers.leases')

local grant = leases.find_grant()
if grant then feedback.follow(grant, call.input.rule, call.input.quotas) end
