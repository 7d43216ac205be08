-- Keep callers' leases alive.
-- In:  holders, term
-- Out: lost, those that had been presumed dead
local holders = use('holders')
local lost = {}
for _, id in ipairs(input.holders) do
  if run('EXISTS', holders.record(id)) == 1 then holders.renew(id, input.term) else lost[#lost + 1] = id end
end
holders.reap()
return {lost = lost}
