-- The provider has told a job or a caller how much of its quotas is left.
-- In: rule, quotas (see quotas.follow), and a grant (see callers.find_grant)
local call = require('base.call')
local callers = require('dispatch.callers')
local feedback = require('limits.feedback')

local grant = callers.find_grant()
if grant then feedback.follow(grant, call.input.rule, call.input.quotas) end
