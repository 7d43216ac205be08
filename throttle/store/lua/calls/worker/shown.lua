-- A running job's keys as its log may have them.
-- In:  keys, by rule
-- Out: keys, by rule
local call = require('base.call')
local hiding = require('limits.hiding')

local keys = {}
for name, key in pairs(call.input.keys) do
  keys[name] = hiding.shown(name, key)
end
return { keys = keys }
