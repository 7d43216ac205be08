-- Reads sets and hashes of any size over several calls. `all_pages` in reports.py is the other half.
local pages = {}

-- `parts` lists {SSCAN or HSCAN, key, a function to call with each member or field}. Visit about `most` of them
-- from `place`, which is nil at first. Return the next place, or nil at the end. A member may come twice.
function pages.visit(place, most, parts)
  local index, cursor = unpack(place or { 1, '0' })
  while parts[index] and most > 0 do
    local command, key, visit = unpack(parts[index])
    local page = redis.call(command, key, cursor, 'COUNT', most)
    for i = 1, #page[2], command == 'HSCAN' and 2 or 1 do
      visit(page[2][i])
      most = most - 1
    end
    cursor = page[1]
    if cursor == '0' then index = index + 1 end
  end
  return parts[index] and { index, cursor }
end

return pages
