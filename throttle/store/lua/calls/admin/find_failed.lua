-- Look up failed jobs in the index of queue/failed_list.lua.
-- In:  stems, perhaps `above`, and to have ids: most, and perhaps `below` and `is_newest_first`
-- Out: for each stem, the `ids` or their count
local call = require('base.call')
local failed_list = require('queue.failed_list')

local input, found = call.input, {}
for i, stem in ipairs(input.stems) do
  found[i] = input.most and failed_list.ids(stem, input.most, input.above, input.below, input.is_newest_first)
    or failed_list.count(stem, input.above)
end
return { ids = found }
