-- Take in the blobs from parcels.lua, apart from those that have come before.
-- In:  route, which names their source and target
-- Out: the number up to which it has `received` them
local call = require('base.call')
local db = require('base.db')
local declarations = require('workers.declarations')
local discards = require('queue.discards')
local failed = require('queue.failed')
local gates = require('limits.gates')
local intake = require('dispatch.intake')
local jobs = require('queue.jobs')
local max_waiting = require('queue.max_waiting')
local refiling = require('dispatch.refiling')
local rules = require('limits.rules')
local task_specs = require('workers.task_specs')
local timers = require('base.timers')
local transfer = require('limits.transfer')

-- For each kind of contents, a function of them and of the number of their message's blob.
local receive = {}

local function job_of(contents, blob)
  local task_id, since, extra, sent, position = unpack(contents.job)
  return jobs.new(jobs.new_id(), task_id, since, extra, ARGV[blob + 2], sent, position)
end

function receive.refiled(contents, blob)
  refiling.file(job_of(contents, blob), contents.placement, contents.before)
end

-- A job of a rule that moves. A mover that lacks its task's code cannot say how repeats merge.
function receive.moved(contents, blob)
  local job, placement = job_of(contents, blob), contents.placement
  if placement.unique then return intake.file_again(job, placement) end
  intake.hold_again(intake.place(job, placement))
end

-- A job that came while this partition was down. It is judged now, as any new job is.
function receive.parked(contents, blob)
  local arrival = contents.placement
  arrival.message, arrival.sent = blob, arrival.sent or job_of(contents, blob).sent
  local job = intake.new_job(arrival)
  local discard = intake.take(job, arrival)
  if not discard then return end
  failed.keep(job, discard)
  discards.push({
    queue = job.lane.queue,
    task = job.lane.task,
    task_id = job.task_id,
    discard = discard,
    message = ARGV[blob + 2],
  })
end

function receive.failed(contents, blob)
  contents.record.message = ARGV[blob + 2]
  failed.add(contents.record)
end

-- Once the rule is open, what it has here is newer.
function receive.state(contents)
  local rule = rules.get(contents.rule)
  local state, generation = gates.read(rule)
  if state == 'closed' and generation == tonumber(contents.generation) then
    transfer.write(rule, contents.key, contents.record, contents.generation)
    for task, packed in pairs(contents.specs) do
      task_specs.import(task, packed)
    end
  end
end

function receive.place(contents)
  if max_waiting.has_place(contents.id) then return end
  max_waiting.hold_place(contents.id, contents.demands)
  if contents.ends then timers.set('place', contents.id, contents.ends) end
end

-- Format 1 listed the last jobs that it had carried here, since their source might still have them too.
local function was_adopted(contents)
  local origin = contents.origin
  local mark = origin and origin.id .. ' ' .. call.integer(contents.job[2])
  return mark and redis.call('LPOS', call.prefix .. 'adopted:' .. origin.lane, mark)
end

local field = 'received|' .. call.input.route
local stored = redis.call('HGET', KEYS[1], field)
local received = tonumber(stored) or 0
call.input.lanes = {}
for blob = 1, #ARGV - 2, 2 do
  local number, contents = cmsgpack.unpack(ARGV[blob + 2])
  if number > received and not was_adopted(contents) then
    if contents.placement then call.input.lanes[contents.placement.lane] = contents.lane_text end
    declarations.introduce(contents.limits)
    receive[contents.kind](contents, blob + 1)
  end
  received = math.max(received, number)
end
db.hset(KEYS[1], field, call.integer(received), stored)
return { received = call.integer(received) }
