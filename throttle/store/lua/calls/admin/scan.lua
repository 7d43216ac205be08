-- One page of the keys that have something: a pause in a `scope`, or a `rule`'s override, entry in `limits`,
-- waiting caller or state.
-- In:  what (pauses, overrides, limits, callers or states), scope or rule, cursor, and `but` to leave out back-offs
-- Out: keys, and a cursor if there may be more
local call = require('base.call')
local callers = require('limits.callers')
local overrides = require('limits.overrides')
local pauses = require('limits.pauses')
local rules = require('limits.rules')
local input, PAGE = call.input, 1000

local keys, page = {}
if input.what == 'limits' then
  local declared = rules.get(input.rule).declared
  for key in pairs(declared and declared.limits or {}) do
    keys[#keys + 1] = key
  end
  return { keys = keys }
elseif input.what == 'callers' then
  return { keys = callers.keys(input.rule, PAGE) }
elseif input.what == 'states' then
  local stem = call.prefix .. 'limiter:' .. input.rule .. '|'
  page = redis.call('SCAN', input.cursor, 'MATCH', string.gsub(stem, '[%[%]*?\\]', '\\%0') .. '*', 'COUNT', PAGE)
  for i, key in ipairs(page[2]) do
    keys[i] = string.sub(key, #stem + 1)
  end
else
  local is_pause = input.what == 'pauses'
  page = redis.call(
    is_pause and 'ZSCAN' or 'HSCAN',
    is_pause and pauses.key(input.scope) or overrides.key(input.rule),
    input.cursor,
    'COUNT',
    PAGE / 2
  )
  for i = 1, #page[2], 2 do
    local ends = is_pause and tonumber(page[2][i + 1]) or cmsgpack.unpack(page[2][i + 1]).ends
    local back_offs = input.but and pauses.back_offs_key(input.scope)
    local is_left_out = back_offs and tonumber(redis.call('ZSCORE', back_offs, page[2][i])) == ends
    if ends > call.now and page[2][i] ~= call.ALL and not is_left_out then keys[#keys + 1] = page[2][i] end
  end
end
return { keys = keys, cursor = page[1] ~= '0' and page[1] or nil }
