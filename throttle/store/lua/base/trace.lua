-- Notes the commands of a watched call, see dispatch/watch.lua. An ordinary call never loads this.
local trace = { commands = {} }

-- Return a stand-in for `redis`. It adds each command to `trace.commands` as a list of its arguments,
-- with its `reply` if it succeeded. Before that, `trace.guard` may refuse the command's key, or return another.
function trace.wrap(real)
  local function run(...)
    if trace.is_over then return real.call(...) end
    local command = { ... }
    if trace.guard and command[2] then command[2] = trace.guard(command[2]) or command[2] end
    trace.commands[#trace.commands + 1] = command
    command.reply = real.call(unpack(command))
    return command.reply
  end
  return setmetatable({ call = run }, { __index = real })
end

return trace
