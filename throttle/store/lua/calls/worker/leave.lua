-- An owner is done: a worker that shuts down, or `requeue`. What it still has goes back.
-- In:  owner
-- Out: more, if the call should be repeated
local call = require('base.call')
local elections = require('workers.elections')
local owners = require('workers.owners')

local is_gone = owners.dismiss(call.input.owner)
return { more = (not is_gone or elections.step()) or nil }
