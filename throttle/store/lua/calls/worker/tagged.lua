-- Which of some tags are on a held job.
-- In:  tags
-- Out: held, those that are
local call = require('base.call')
local lookup = require('queue.lookup')

local held = {}
for _, tag in ipairs(call.input.tags) do
  if lookup.by_tag(tag) then held[#held + 1] = tag end
end
return { held = held }
