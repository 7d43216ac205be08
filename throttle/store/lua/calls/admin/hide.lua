-- Mark rules or tasks as having hidden keys, and see that there is a salt.
-- In:  scopes, salt
-- Out: the salt in force
local call = require('base.call')
local hiding = require('limits.hiding')

for _, scope in ipairs(call.input.scopes) do
  hiding.mark(scope)
end
return { salt = hiding.salt(call.input.salt) }
