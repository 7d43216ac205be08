-- A sample of each lane's lines, for a forecast. It has all lines of a small lane. Of a large one
-- it has those that may end last, and others at even steps, which are marked as `sampled`.
-- In:  items: {lane, most (lines), and perhaps a rule and key to include, and a focus: {line, place}}
-- Out: now, and for the first few items: {held, batch, lines}. A line has its name, keys, length, weight,
--      fills_in, and runs: {first position, jobs, due in, whether they are locked out}. A batch that `spend`
--      has sent back is a run of its own, which also has the costs that it asked for.
local call = require('base.call')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local overrides = require('limits.overrides')
local pauses = require('limits.pauses')
local round_robin = require('queue.round_robin')
local run, now, integer = redis.call, call.now, call.integer
local LINES_A_CALL, BUSIEST, CONTROLS, DELAYED_RUNS, SENT_BACK_RUNS = 160, 8, 100, 6, 16

local function score(lane, line, rank)
  return tonumber(lines.entries(lane, line, rank, 1)[2])
end

-- Return the runs of the batches at a line's front that were sent back, up to the job at `place`, and their jobs.
local function sent_back(lane, line, length, place)
  local runs, first = {}, 0
  while lane.batch and first < place and #runs < SENT_BACK_RUNS do
    local entry = lines.entries(lane, line, first, 1)
    local job, due = jobs.need(entry[1]), tonumber(entry[2])
    local asked, costs = job.extra.asked, {}
    if not asked or due >= call.FOREVER then break end
    local count = math.min(asked.jobs, length - first)
    for i, demand in ipairs(job.demands) do
      costs[i] = asked.costs[demand.rule] or lane.batch.summed[i] and demand.cost * count or 1
    end
    runs[#runs + 1], first = { first, count, math.max(0, due - now), false, costs }, first + count
  end
  return runs, first
end

-- Add the runs of the jobs from position `from` on.
local function add_runs(runs, lane, line, from, length)
  if from >= length then return runs end
  local due = score(lane, line, length - 1) <= now and length or math.max(from, lines.count_until(lane, line, now))
  if due > from then runs[#runs + 1] = { from, due - from, 0, false } end
  if due == length then return runs end
  local timed = math.min(length, lines.count_until(lane, line, call.FOREVER - 1))
  local first, step = due, math.ceil((timed - due) / DELAYED_RUNS)
  while first < timed do -- The last has a run of its own, so that its time is exact.
    local count = math.max(1, math.min(step, timed - 1 - first))
    runs[#runs + 1] = { first, count, score(lane, line, first) - now, false }
    first = first + count
  end
  if timed < length then
    local last = jobs.get(lines.entries(lane, line, length - 1, 1)[1])
    runs[#runs + 1] = { timed, length - timed, 0, last and last.extra.locked_out or false }
  end
  return runs
end

-- Return for how long the batch of the job at this place still waits for more jobs, if it is not full.
local function fills_in(lane, line, length, from, place)
  if not (lane.batch and lane.batch.within and place > from) then return nil end
  local first = place - 1 - (place - 1 - from) % lane.batch.size
  return length - first < lane.batch.size and math.min(score(lane, line, first), now) + lane.batch.within - now or nil
end

-- Return keys of a rule that may end last: the busiest, the paused and the overridden.
local function notable_keys(lane, name)
  local waiting = call.prefix .. 'waiting:' .. name
  local keys = run('ZRANGE', waiting, '0', BUSIEST - 1, 'REV')
  for _, controlled in ipairs({
    run('ZRANGE', pauses.key('rule|' .. name), '0', CONTROLS - 1, 'REV'),
    run('ZRANGE', pauses.key(lane.scope), '0', CONTROLS - 1, 'REV'),
    run('HRANDFIELD', overrides.key(name), CONTROLS),
  }) do
    local counts = controlled[1] and run('ZMSCORE', waiting, unpack(controlled))
    for i, key in ipairs(controlled) do
      keys[#keys + 1] = counts[i] and key or nil
    end
  end
  return keys
end

local function choose(lane, item, add)
  local count = run('ZCARD', lane.heads)
  if count <= item.most then
    for _, line in ipairs(run('ZRANGE', lane.heads, '0', '-1')) do
      add(line)
    end
    return
  end
  if item.focus then add(item.focus.line) end
  if item.key then
    for _, line in ipairs(lines.of_key(lane, item.rule, item.key, item.most)) do
      add(line)
    end
  end
  for _, rule in ipairs(lane.rules) do
    for _, key in ipairs(rule[2] and notable_keys(lane, rule[1]) or {}) do
      add(lines.of_key(lane, rule[1], key, 1)[1])
    end
  end
  add(run('ZRANGE', lane.heads, '-1', '-1')[1])
  for step = 0, item.most - 1 do
    local rank = math.floor((step + 0.5) * count / item.most)
    add(run('ZRANGE', lane.heads, rank, rank)[1], true)
  end
end

local found, spent = {}, 0
for _, item in ipairs(call.input.items) do
  if spent > 0 and spent + item.most > LINES_A_CALL then break end
  local lane, chosen, seen = lanes.get(item.lane), {}, {}
  local function add(name, sampled)
    local length = name and not seen[name] and lines.length(lane, name) or 0
    if length == 0 then return end
    local keys = {}
    for i, demand in ipairs(jobs.place({}, lane, name, {}).demands) do
      keys[i] = demand.key
    end
    local is_cut = item.focus and item.focus.line == name
    local last = is_cut and math.min(length, item.focus.place) or length
    local runs, from = sent_back(lane, name, length, last)
    local share = lane.weighted and run('HGET', lane.key, 'weight|' .. round_robin.group_of(name))
    seen[name], chosen[#chosen + 1] =
      true, {
        name = name,
        keys = keys,
        length = length,
        sampled = sampled or false,
        is_cut = is_cut,
        weight = share and cmsgpack.unpack(share).weight or 1,
        runs = add_runs(runs, lane, name, from, last),
        fills_in = fills_in(lane, name, length, from, last),
      }
  end
  if lane then choose(lane, item, add) end
  found[#found + 1] = { held = lane and lane.held or 0, batch = lane and lane.batch, lines = chosen }
  spent = spent + 2 + #chosen
end
return { now = integer(now), items = found }
