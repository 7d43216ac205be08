-- A manifest is all that a worker declares: its code (see codes.lua) and its queues. Workers with the same
-- manifest can stand in for each other, so under Host() each machine has its own.
--
-- The hash `manifests` has each one's queues, `members:<manifest>` its workers, and `consumers:<queue>` the
-- manifests that have that queue.
local call = require('base.call')
local codes = require('workers.codes')
local db = require('base.db')
local declarations = require('workers.declarations')
local elections = require('workers.elections')
local known_queues = require('workers.known_queues')
local notifier = require('queue.notifier')
local rules = require('limits.rules')
local sets = require('base.sets')
local sweeps = require('queue.sweeps')
local task_specs = require('workers.task_specs')
local manifests = { key = codes.manifests_key, SHARED_KEYS = 2 }
local run, prefix = redis.call, call.prefix

function manifests.members_key(id)
  return prefix .. 'members:' .. id
end

local function consumers_key(queue)
  return prefix .. 'consumers:' .. queue
end

-- Add a worker to a manifest, which has no queues yet if it is new. A `date` overrules the code's own.
function manifests.join(id, worker, app, since, date)
  local code_id = codes.of_manifest(id)
  local code = codes.get(code_id)
  sets.add(manifests.members_key(id), worker)
  sets.add(codes.part_key(code_id, 'manifests'), id)
  if run('HEXISTS', manifests.key, id) == 0 then db.hset(manifests.key, id, cmsgpack.pack({})) end
  if code and code.since == (date or code.since) then return end
  codes.set(code_id, app, date or since)
  if code then elections.call() end
end

-- Whether the store has all of a manifest's code, which has these `counts` of rules and tasks.
function manifests.has_code(id, counts)
  for part, count in pairs(counts) do
    if run('HLEN', codes.part_key(codes.of_manifest(id), part)) < count then return false end
  end
  return true
end

-- Store a page of a manifest's code: some `rules` and `tasks`. A task comes no sooner than its rules.
function manifests.store_code(id, page)
  local code = codes.of_manifest(id)
  for name, limit in pairs(page.rules) do
    db.hset(codes.part_key(code, 'rules'), name, limit)
    if rules.get(name).text then sets.add(prefix .. 'rules', name) end -- A new one is listed as it is declared.
  end
  declarations.introduce(page.rules)
  for task, text in pairs(page.tasks) do
    db.hset(codes.part_key(code, 'tasks'), task, text)
    if cjson.decode(text).id ~= '' then task_specs.introduce(task) end
  end
end

-- Give a manifest its queues, once all of its code is stored. With `anew`, write what may have been lost.
function manifests.consume(id, app, queues, anew)
  local code, packed, is_changed = codes.of_manifest(id), cmsgpack.pack(queues), false
  if not anew and run('HGET', manifests.key, id) == packed then return end
  local had_queues = run('EXISTS', codes.part_key(code, 'queues')) == 1
  db.hset(manifests.key, id, packed)
  for _, queue in ipairs(queues) do
    sets.add(consumers_key(queue), id)
    if sets.add(codes.part_key(code, 'queues'), queue) or anew then
      known_queues.add(queue, app)
      is_changed = true
    end
  end
  if not (is_changed or anew) then return end
  codes.queues_changed()
  if anew or not had_queues or codes.live()[2] then return elections.call() end
  sweeps.all() -- Lanes that no worker knew have left the schedule.
end

-- Forget a manifest if it has no members left, and its code if no other manifest has that.
function manifests.retire(id)
  if run('EXISTS', manifests.members_key(id)) == 1 then return end
  local code, packed, left = codes.of_manifest(id), run('HGET', manifests.key, id), {}
  local others = codes.part_key(code, 'manifests')
  db.hset(manifests.key, id, false, packed)
  sets.remove(others, id)
  local is_last = run('EXISTS', others) == 0
  for _, queue in ipairs(packed and cmsgpack.unpack(packed) or {}) do
    sets.remove(consumers_key(queue), id)
    if run('EXISTS', consumers_key(queue)) == 0 then known_queues.note_left(queue) end
    if not is_last and codes.drop_queue(code, queue) then left[#left + 1] = queue end
  end
  if is_last then codes.delete(code) end
  if is_last or left[1] and codes.live()[2] then return elections.call() end
  for _, queue in ipairs(left) do
    known_queues.forget_if_idle(queue)
  end
end

function manifests.leave(id, worker)
  notifier.leave(id, worker)
  if sets.remove(manifests.members_key(id), worker) then manifests.retire(id) end
end

local function count_true(replies)
  local count = 0
  for _, reply in ipairs(replies) do
    count = count + (reply and reply ~= 0 and 1 or 0)
  end
  return count
end

-- Return how many of the SHARED_KEYS exist, which all codes with rules add to.
function manifests.count_shared_keys()
  return run('EXISTS', task_specs.key, prefix .. 'rules')
end

-- Return how much the store has of what a worker declared. If that shrinks, something was evicted.
function manifests.registration(id, worker, queues)
  local code = codes.of_manifest(id)
  local count = run('HEXISTS', codes.key, code)
    + run('EXISTS', codes.part_key(code, 'tasks'))
    + run('SISMEMBER', codes.part_key(code, 'manifests'), id)
    + run('HEXISTS', manifests.key, id)
    + run('SISMEMBER', manifests.members_key(id), worker)
  if run('EXISTS', codes.part_key(code, 'rules')) == 1 then count = count + 1 + manifests.count_shared_keys() end
  if not queues[1] then return count end
  for _, queue in ipairs(queues) do
    count = count + run('SISMEMBER', consumers_key(queue), id)
  end
  return count
    + count_true(run('HMGET', known_queues.key, unpack(queues)))
    + count_true(run('SMISMEMBER', codes.part_key(code, 'queues'), unpack(queues)))
end

return manifests
