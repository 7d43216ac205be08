-- Register a worker, or change what it declares.
-- In:  worker, term, and unless it is shutting down: manifest (an id), declared, and `since`, which
--      an earlier join returned.
-- Out: since
local holders, manifests = use('holders'), use('manifests')
local since = tonumber(input.since) or now
local before = run('HGET', holders.record(input.worker), 'manifest')

holders.reap()
holders.renew(input.worker, input.term, 'manifest', input.manifest or '')
if input.manifest then manifests.join(input.manifest, input.declared, input.worker, since) end
if before and before ~= input.manifest then manifests.leave(before, input.worker) end
return {since = string.format('%.0f', since)}
