-- The queues whose last worker has lately gone. Some may have one again.
-- Out: queues
local known_queues = require('workers.known_queues')

return { queues = known_queues.left() }
