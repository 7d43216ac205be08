-- Finds what made a watched call fail, once it has been undone. This changes nothing.
--
-- The answer is a piece of work for the next try to leave out (see watch.lua), or a verdict for
-- remedies.lua. A verdict has its `kind`, and:
--   key        the `key` that has the wrong `type`
--   value      the `key` and `field` that cannot be read, and the `sha` of what they have
--   lane       its id as `lane`, and perhaps the `job` that was being looked at
--   listing    the `keys` that still lead to a `lane` which is being rebuilt
--   partition  nothing more: no lane can be named
local call = require('base.call')
local families = require('dispatch.families')
local jobs = require('queue.jobs')
local rebuild = require('dispatch.rebuild')
local trace = require('base.trace')
local watch = require('dispatch.watch')
local blame = {}
local run = redis.call
local SIGNS_OF_BAD_DATA = { 'WRONGTYPE', 'integer', 'float', 'overflow', 'invalid cursor' }

local function type_of(key)
  return run('TYPE', key).ok
end

-- Return the verdict on the first of a command's values that cannot be read.
local function unreadable_in(command)
  local key, reply = command[2], command.reply
  local function judge(value, field)
    if type(value) ~= 'string' or families.is_readable(key, value, field) then return nil end
    return { kind = 'value', key = key, field = field, sha = redis.sha1hex(value) }
  end
  if command[1] == 'GET' or command[1] == 'LPOP' then return judge(reply) end
  if string.sub(command[1], 1, 1) ~= 'H' then return nil end
  local fields = { unpack(command, 3) }
  local listed = command[1] == 'HSCAN' and reply and reply[2] or command[1] == 'HGETALL' and reply or {}
  for i = 1, #listed, 2 do
    fields[#fields + 1] = listed[i]
  end
  for _, field in ipairs(fields) do
    local verdict = judge(run('HGET', key, field), tostring(field))
    if verdict then return verdict end
  end
end

local function unreadable_value()
  for i = #trace.commands, 1, -1 do
    local verdict = unreadable_in(trace.commands[i])
    if verdict then return verdict end
  end
end

local function wrong_type(command)
  local key = command[2]
  if command[1] == 'ZDIFF' then
    for i = 3, #command do
      local found = type_of(command[i])
      if found ~= 'set' and found ~= 'zset' and found ~= 'none' then key = command[i] end
    end
  end
  return { kind = 'key', key = key, type = type_of(key) }
end

-- Return the lane that the call touched last, and the job that it has read last.
local function last_lane()
  local lane, job
  for i = #trace.commands, 1, -1 do
    local command = trace.commands[i]
    lane = lane or command[2] and families.lane_of(command[2])
    job = job or command[1] == 'HGET' and command[2] == jobs.key and command[3]
  end
  return lane and { kind = 'lane', lane = lane, job = job or nil }
end

-- `call.damaged` follows the read that found something missing.
local function missing_key()
  for i = #trace.commands, 1, -1 do
    local key = trace.commands[i][2]
    if families.lane_of(key) or families.of(key) == 'message' then return last_lane() end
    if key ~= jobs.key or run('EXISTS', key) == 0 then return nil end
  end
end

local function listings_of(lane)
  local keys, seen = {}, {}
  for _, command in ipairs(trace.commands) do
    local key = command[command[1] == 'ZDIFF' and 3 or 2]
    if key and not seen[key] and families.LISTS_LANES[families.of(key)] then
      local is_set = type_of(key) == 'set'
      if is_set and run('SISMEMBER', key, lane) == 1 or not is_set and run('ZSCORE', key, lane) then
        keys[#keys + 1] = key
      end
      seen[key] = true
    end
  end
  return keys[1] and { kind = 'listing', lane = lane, keys = keys }
end

-- Whether a command failed because of the server's state or set-up, and not of what is stored.
local function is_servers_fault(text)
  local last = trace.commands[#trace.commands]
  if not last or last.reply ~= nil then return false end
  for _, sign in ipairs(SIGNS_OF_BAD_DATA) do
    if string.find(text, sign, 1, true) then return false end
  end
  return true
end

-- Return a verdict, or else a piece of work, or neither.
local function find(failure)
  if failure.closed_lane then return listings_of(failure.closed_lane), watch.piece end
  if failure.damage then return unreadable_value() or missing_key() or { kind = 'partition' } end
  if is_servers_fault(failure.refusal) then return nil end
  if string.find(failure.refusal, 'WRONGTYPE', 1, true) then return wrong_type(trace.commands[#trace.commands]) end
  return unreadable_value() or not watch.piece and ARGV[1] == 'calls.worker.poll' and last_lane(), watch.piece
end

local function to_hex(bytes)
  return (string.gsub(bytes, '.', function(byte)
    return string.format('%02x', string.byte(byte))
  end))
end

-- Return the refusal that answers a failed call: FAULT and some JSON for script.py, if a culprit is found.
function blame.refusal(failure)
  if call.is_old_format or rebuild.progress().phase == 'convert' then return failure.refusal end
  local verdict, piece = failure.verdict, nil
  if not verdict then
    verdict, piece = find(failure)
  end
  local fault = { cause = failure.damage or not failure.closed_lane and failure.refusal or nil }
  if verdict then
    verdict.is_damage = failure.damage and true
    verdict.is_in_step = ARGV[1] == 'calls.admin.repair' or ARGV[1] == 'calls.admin.migrate'
    fault.verdict = to_hex(cmsgpack.pack(verdict))
  elseif piece and not call.input.watched[piece.name] then
    fault.name, fault.what, fault.lane = piece.name, piece.what, failure.closed_lane
  else
    return failure.refusal
  end
  return 'FAULT ' .. cjson.encode(fault)
end

-- Return the verdict that `refusal` has written.
function blame.read(hex)
  return cmsgpack.unpack((string.gsub(hex, '..', function(digits)
    return string.char(tonumber(digits, 16))
  end)))
end

return blame
