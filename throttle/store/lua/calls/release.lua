-- End leases from take.lua or take_endings.lua.
-- In: holder, tokens, outcome
for _, token in ipairs(input.tokens) do use('leases').release(input.holder, token, input.outcome) end
