-- The parts of a poll that most polls do without: checks of the worker, and work for it besides claims.
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local discards = require('queue.discards')
local leases = require('workers.leases')
local lists = require('base.lists')
local manifests = require('workers.manifests')
local max_waiting = require('queue.max_waiting')
local migration = require('dispatch.migration')
local owners = require('workers.owners')
local returns = require('workers.returns')
local signals = require('queue.signals')
local task_specs = require('workers.task_specs')
local extras = {}
local run, prefix, input = redis.call, call.prefix, call.input
local MOST_SIGNALS = 100

-- Return whether a worker must join again.
function extras.verify(manifest)
  local record = owners.record(input.worker)
  db.hset(record, 'verified_at', call.integer(call.now))
  local registration = manifests.registration(manifest, input.worker, input.queues)
  if registration >= tonumber(run('HGET', record, 'registration')) then return false end
  db.hset(record, 'must_join', '1')
  return true
end

-- End the leases that the worker does not know of.
function extras.lose_unknown(tokens)
  local has = {}
  for _, token in ipairs(tokens) do
    has[token] = true
  end
  for _, token in ipairs(leases.tokens(input.worker)) do
    if not has[token] then returns.lose(input.worker, token) end
  end
end

-- Count a job that its worker has ended, because it could not be placed or was revoked.
function extras.count_dropped(dropped)
  if dropped.reservation then max_waiting.free_place(dropped.reservation) end
  for _, name in ipairs(dropped.rules) do
    counters.add(name, 'arrived', 1)
    counters.add(name, dropped.reason, 1)
  end
end

local function take_discarded(manifest, lease)
  local found = {}
  for _, queue in ipairs(input.queues) do
    for _, task in ipairs(discards.tasks(queue)) do
      if #found < input.may_discard and not (found[1] and call.is_full()) and task_specs.own(manifest, task) then
        for _, job in ipairs(discards.pop(queue, task, input.may_discard - #found)) do
          found[#found + 1] = {
            token = lease({ discarded = job }),
            task = task,
            task_id = job.task_id,
            queue = queue,
            discard = job.verdict,
            message = call.attach(job.message),
          }
        end
      end
    end
  end
  return found[1] and found
end

-- Add to an answer the `discarded` and `outdated` jobs, `signals` and `notices` that wait for this
-- worker. `lease` leases a discarded job. Return whether the worker should come again at once.
function extras.collect(answer, manifest, lease)
  local found, has_more = {}, false
  for _, queue in ipairs(input.queues) do
    has_more = not signals.take(queue, found, MOST_SIGNALS) or has_more
  end
  local _, outdated = migration.find(manifest, input.queues)
  if outdated and migration.is_leaving(outdated) then
    answer.leaving, outdated = true, nil
  end
  local notice = lists.pop(prefix .. 'notices')
  answer.signals, answer.discarded = found[1] and found, take_discarded(manifest, lease)
  answer.outdated, answer.notices = outdated and migration.oldest(outdated), notice and { cjson.decode(notice) } or nil
  return has_more or outdated ~= nil
end

return extras
