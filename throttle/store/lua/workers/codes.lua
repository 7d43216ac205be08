-- A code is the rules and tasks that one version of an app declares. It is stored once, however many
-- workers, queues and machines have it, and for as long as one does.
--
-- codes                   each one's `app`, and `since` when it has been live. Restarting an old worker in
--                         mid-deploy does not make its code new. Shards take the date from the main partition.
-- code_rules:<code>       each rule's limit
-- code_tasks:<code>       JSON for each task: its task spec's `id`, `rules` and `keys`
-- code_manifests:<code>   the manifests that have it. Their ids begin with the code's and a dot.
-- code_queues:<code>      the queues that they consume. It has none until all of the code is stored.
local call = require('base.call')
local db = require('base.db')
local hashes = require('base.hashes')
local sets = require('base.sets')
local codes = { key = call.prefix .. 'codes', manifests_key = call.prefix .. 'manifests' }
local run = redis.call
local live

function codes.part_key(id, part)
  return call.prefix .. 'code_' .. part .. ':' .. id
end

function codes.of_manifest(manifest)
  return string.match(manifest, '^[^.]*')
end

-- Return the live codes, the newest first: {id, app, since}.
function codes.live()
  if live then return live end
  live = {}
  for id, code in pairs(hashes.unpack_all(codes.key)) do
    live[#live + 1], code.id = code, id
  end
  table.sort(live, function(one, other)
    return one.since > other.since or one.since == other.since and one.id < other.id
  end)
  return live
end

function codes.get(id)
  local packed = run('HGET', codes.key, id)
  return packed and cmsgpack.unpack(packed)
end

function codes.set(id, app, since)
  db.hset(codes.key, id, cmsgpack.pack({ app = app, since = since }))
  live = nil
end

function codes.delete(id)
  db.hset(codes.key, id, false)
  for _, part in ipairs({ 'rules', 'tasks', 'queues' }) do
    db.delete(codes.part_key(id, part))
  end
  live = nil
end

-- Call this after a write to a code's queues.
function codes.queues_changed()
  live = nil
end

-- Take a queue from a code if none of its manifests has that any more. Return whether it did.
function codes.drop_queue(id, queue)
  local consumers = call.prefix .. 'consumers:' .. queue
  if run('SINTERCARD', 2, consumers, codes.part_key(id, 'manifests'), 'LIMIT', 1) > 0 then return false end
  live = nil
  return sets.remove(codes.part_key(id, 'queues'), queue)
end

-- Forget what a code has only through manifests that were evicted. Live workers will bring theirs back.
-- Return how many manifests and queues it has looked at.
function codes.verify(id)
  local key, queues = codes.part_key(id, 'manifests'), run('SMEMBERS', codes.part_key(id, 'queues'))
  local manifests = run('SMEMBERS', key)
  for _, manifest in ipairs(manifests) do
    if run('HEXISTS', codes.manifests_key, manifest) == 0 then sets.remove(key, manifest) end
  end
  for _, queue in ipairs(queues) do
    codes.drop_queue(id, queue)
  end
  if run('EXISTS', key) == 0 then codes.delete(id) end
  return #manifests + #queues
end

-- Return the set of a live code's queues, and the first of them by name.
function codes.queues(code)
  if not code.queues then
    code.queues = {}
    for _, queue in ipairs(run('SMEMBERS', codes.part_key(code.id, 'queues'))) do
      code.queues[queue] = true
      if not code.first_queue or queue < code.first_queue then code.first_queue = queue end
    end
  end
  return code.queues, code.first_queue
end

-- Return a rule's live versions, the newest first: {limit, code}.
function codes.rule_versions(name)
  local versions = {}
  for _, code in ipairs(codes.live()) do
    local limit = run('HGET', codes.part_key(code.id, 'rules'), name)
    if limit then versions[#versions + 1] = { limit = limit, code = code.id } end
  end
  return versions
end

-- Return one code's task spec, or false if it does not know the task.
function codes.task_spec(id, task)
  local text = run('HGET', codes.part_key(id, 'tasks'), task)
  return text and cjson.decode(text)
end

-- Return a task's live versions, the newest first: {spec, code}. Then return whether any has the decorator.
function codes.task_versions(task)
  local versions, is_throttled = {}, false
  for _, code in ipairs(codes.live()) do
    local spec = codes.task_spec(code.id, task)
    if spec then
      versions[#versions + 1], is_throttled = { spec = spec, code = code }, is_throttled or spec.id ~= ''
    end
  end
  return versions, is_throttled
end

return codes
