-- What poll.lua and extras.lua still call.
local refiling = require('dispatch.refiling')

return {
  find = refiling.find,
  is_leaving = function()
    return true
  end,
}
