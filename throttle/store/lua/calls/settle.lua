-- Replace the cost charged to one rule.
-- In:  rule, cost, and either the holder and token of a lease, or a receipt as a blob
-- Out: the new receipt as a blob, unless the lease has been lost
local leases = use('leases')
local lease = input.holder and leases.read(input.holder, input.token)
local receipt = lease and lease.receipt or input.receipt and cmsgpack.unpack(blob(input.receipt))
if not receipt then return end
use('receipts').settle(receipt, input.rule, input.cost)
if lease then leases.write(input.holder, input.token, lease) end
attach(cmsgpack.pack(receipt))
