-- Holders of leases: workers, callers with a Concurrency permit, and `requeue`.
-- `holders` says when each is presumed dead. `holder:<id>` has its `term`, and for a worker its
-- `manifest` and its last exchange.
local holders = {key = prefix .. 'holders'}
local MOST_RETURNED = 50

function holders.record(id)
  return prefix .. 'holder:' .. id
end

-- Further arguments are more fields for its record.
function holders.renew(id, term, ...)
  run('ZADD', holders.key, integer(now + term), id)
  run('HSET', holders.record(id), 'term', integer(term), 'graced', '', ...)
end

-- End some of a holder's leases, and forget it once it has none.
function holders.dismiss(id)
  local leases = use('leases')
  local manifest = run('HGET', holders.record(id), 'manifest')
  run('DEL', holders.record(id))
  if manifest then use('manifests').leave(manifest, id) end
  local tokens = leases.tokens(id)
  for i = 1, math.min(#tokens, MOST_RETURNED) do leases.lose(id, tokens[i]) end
  if #tokens > MOST_RETURNED then run('ZADD', holders.key, '0', id) else run('ZREM', holders.key, id) end
end

local function has_restarted(silence)
  local info = redis.pcall('INFO', 'server')
  local uptime = type(info) == 'string' and string.match(info, 'uptime_in_seconds:(%d+)')
  return not uptime or uptime * SECOND <= silence + SECOND
end

-- Nobody has been heard for a while, which may have been an outage of the store. Every lease gets
-- a fresh term, once. To a caller in `acquire`, silence among other callers is normal.
local function forgive(silence, is_caller)
  for _, id in ipairs(run('ZRANGE', holders.key, '-inf', now + silence, 'BYSCORE')) do
    local record = run('HMGET', holders.record(id), 'term', 'graced', 'manifest')
    local term = tonumber(record[1])
    if term and silence > term / 2 and record[2] == ''
      and (record[3] or not is_caller or has_restarted(silence)) then
      run('ZADD', holders.key, now + term, id)
      run('HSET', holders.record(id), 'graced', '1')
    end
  end
end

-- Presume one silent holder dead.
function holders.reap(is_caller)
  if now - meta.heard > SECOND / 2 then forgive(now - meta.heard, is_caller) end
  meta.heard = now
  local id = run('ZRANGE', holders.key, '-inf', integer(now), 'BYSCORE', 'LIMIT', '0', '1')[1]
  if id then holders.dismiss(id) end
  return id
end

function holders.is_live(id)
  local deadline = tonumber(run('ZSCORE', holders.key, id))
  return deadline and deadline > now and run('HGET', holders.record(id), 'graced') == ''
end

return holders
