-- A caller has stopped waiting, or will not use what it was granted.
-- In: caller, demands, and perhaps the receipt as a blob
local holders, leases = use('holders'), use('leases')
for _, demand in ipairs(input.demands) do
  if not use('rules').get(demand[1]).declared then return end
end
use('admission').give_up({id = input.caller, needs = use('limiters').needs(input.demands)})
if leases.release(input.caller, '0', 'unused') then
  holders.dismiss(input.caller)
elseif input.receipt then
  use('receipts').refund(cmsgpack.unpack(blob(input.receipt)))
end
