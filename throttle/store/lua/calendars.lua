-- Lua knows no time zones. When a FixedWindow's boundaries are missing or used up, the call is
-- refused with their names, and the caller repeats it with `input.windows`.
local calendars = {}
local key = prefix .. 'calendars'
local cache = {}

-- Return the names of the calendars that do not cover this moment, or nil.
function calendars.refresh()
  local known = {}
  for name, packed in pairs(as_map(run('HGETALL', key))) do known[name] = cmsgpack.unpack(packed) end
  for name, windows in pairs(input.windows or {}) do known[name] = windows end
  for _, name in ipairs(input.calendars or {}) do known[name] = known[name] or {0, 0} end
  local names, soonest = {}, FOREVER
  for name, windows in pairs(known) do
    names[#names + 1] = name
    soonest = math.min(soonest, windows[2])
  end
  if soonest <= now then return table.concat(names, ' ') end
  for name, windows in pairs(input.windows or {}) do run('HSET', key, name, cmsgpack.pack(windows)) end
  if soonest ~= meta.calendars_until then run('HSET', KEYS[1], 'calendars_until', soonest) end
end

-- Return the start and end of the current window.
function calendars.window(name)
  cache[name] = cache[name] or cmsgpack.unpack(run('HGET', key, name))
  local first, length = cache[name][1], cache[name][3]
  local start = now - math.fmod(now - first, length)
  return start, start + length
end

return calendars
