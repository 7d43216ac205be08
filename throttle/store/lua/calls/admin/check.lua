-- Check one page of the store's invariants. integrity.py goes through all the pages.
--
-- In:  part (see below), cursor, and for some parts a subject
-- Out: faults, cursor ('0' at the end), the subjects of further `parts` to check, and two sets of
--      sums which must agree once all pages are added up: what counters have `stored`, and what is `found`
local batch_leases = require('workers.batch_leases')
local call = require('base.call')
local failed_list = require('queue.failed_list')
local grants = require('limits.grants')
local invariants = require('dispatch.invariants')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local leases = require('workers.leases')
local lines = require('queue.lines')
local lookup = require('queue.lookup')
local owners = require('workers.owners')
local timers = require('base.timers')
local upkeep = require('dispatch.upkeep')

local run, prefix, input = redis.call, call.prefix, call.input
local PAGE = 40
local answer = { faults = {}, parts = {}, stored = {}, found = {} }

local function note(fault)
  if fault then answer.faults[fault] = (answer.faults[fault] or 0) + 1 end
end

local function add(sums, name, amount)
  answer[sums][name] = (answer[sums][name] or 0) + amount
end

local function add_by_rule(name, demands, count)
  local seen = {}
  for _, demand in ipairs(demands) do
    if not seen[demand.rule] then add('found', name .. ' ' .. demand.rule, count or 1) end
    seen[demand.rule] = true
  end
end

local function scan(command, key, step, visit)
  local page = run(command, key, input.cursor, 'COUNT', PAGE)
  for i = 1, #page[2], step do
    visit(page[2][i], page[2][i + 1])
  end
  answer.cursor = page[1]
end

local parts = {}

function parts.lanes()
  scan('SSCAN', prefix .. 'lanes', 1, function(id)
    note(invariants.of_lane(id))
    local lane = lanes.get(id)
    if lane then
      note(not invariants.is_scheduled(lane) and 'a lane is not in the schedule')
      add('stored', 'lane ' .. id, lane.held)
      table.insert(answer.parts, { 'lines', id })
    end
  end)
end

function parts.lines()
  local lane = lanes.get(input.subject)
  scan('ZSCAN', prefix .. 'heads:' .. input.subject, 2, function(line)
    note(invariants.of_line(lane, line))
    add('stored', 'lines', lines.length(lane, line))
  end)
end

local function check_job(id, packed)
  local fault, job = invariants.of_job(id, packed)
  note(fault)
  add('found', 'lines', 1)
  if not job then return end
  add('found', 'ids', job.extra.twin and 0 or 1)
  add('found', 'lane ' .. job.lane.id, 1)
  add_by_rule('held', job.demands)
  for _, demand in ipairs(job.extra.delayed and {} or job.demands) do
    add('found', 'waiting ' .. demand.rule, 1)
  end
end

-- Redis gives all of a compact hash as one page, so a cursor may end in `+` and how much of its page is done.
function parts.jobs()
  local cursor, skip = string.match(input.cursor, '^(%d+)%+?(%d*)$')
  local done = 0
  if input.cursor == '0' then add('stored', 'ids', run('HLEN', lookup.ids_key)) end
  repeat
    local page = run('HSCAN', jobs.key, cursor, 'COUNT', 4)
    for i = (tonumber(skip) or 0) + 1, #page[2], 2 do
      if done == 2 * PAGE then
        answer.cursor = cursor .. '+' .. (i - 1)
        return
      end
      check_job(page[2][i], page[2][i + 1])
      done = done + 1
    end
    cursor, skip = page[1], nil
  until cursor == '0' or done >= PAGE or call.is_full()
  answer.cursor = cursor
end

function parts.rules()
  scan('SSCAN', prefix .. 'rules', 1, function(name)
    local limit, held, running = unpack(run('HMGET', prefix .. 'rule:' .. name, 'limit', 'held', 'running'))
    note(not limit and 'a rule has no limit')
    add('stored', 'held ' .. name, held or 0)
    add('stored', 'running ' .. name, running or 0)
    table.insert(answer.parts, { 'waiting', name })
  end)
end

function parts.waiting()
  scan('ZSCAN', prefix .. 'waiting:' .. input.subject, 2, function(_, count)
    add('stored', 'waiting ' .. input.subject, count)
  end)
end

function parts.timers()
  scan('ZSCAN', timers.key, 2, function(member)
    note(not upkeep.knows(member) and 'a timer is of no known kind')
  end)
end

function parts.owners()
  scan('ZSCAN', owners.key, 2, function(owner)
    table.insert(answer.parts, { 'leases', owner })
  end)
end

function parts.leases()
  local tokens, done = leases.tokens(input.subject), tonumber(input.cursor)
  while tokens[done + 1] and call.bytes < 2 ^ 20 do
    done = done + 1
    local lease = leases.read(input.subject, tokens[done])
    call.bytes = call.bytes + math.max(#(lease.packed or ''), 2 ^ 20 / PAGE)
    if lease.grant then add_by_rule('running', lease.grant.charges, batch_leases.size(lease)) end
    for _, charge in ipairs(lease.grant and lease.grant.charges or {}) do
      if grants.permit_of(lease.grant, charge) then add('found', 'permits ' .. charge.rule .. '|' .. charge.key, 1) end
    end
  end
  answer.cursor = tokens[done + 1] and tostring(done) or '0'
end

function parts.failed()
  if input.cursor == '0' then add('stored', 'failed', (select(2, failed_list.totals()))) end
  scan('HSCAN', failed_list.key, 2, function(id, packed)
    local record = failed_list.unpack(id, packed)
    note(not failed_list.is_indexed(record) and 'a failed job is not in the index')
    add('found', 'failed', record.size)
  end)
end

-- Keys that no index leads to.
function parts.keys()
  local page = run('SCAN', input.cursor, 'MATCH', call.pattern(), 'COUNT', 5 * PAGE)
  for _, key in ipairs(page[2]) do
    local family, subject = string.match(key, '^([^:]*):?(.*)', #prefix + 1)
    local packed = family == 'limiter' and run('GET', key)
    local permits = packed and cmsgpack.unpack(packed).leases
    if permits then add('stored', 'permits ' .. subject, permits) end
    if family == 'leases' then note(not run('ZSCORE', owners.key, subject) and 'leases have no owner') end
    if family == 'line' or family == 'names' or family == 'lane' then
      note(invariants.of_lane(string.match(subject, '[^|]*')))
    end
    if family == 'discarded' and string.find(subject, '|', 1, true) then
      local queue, task = string.match(subject, '(.*)|(.*)')
      note(run('SISMEMBER', prefix .. 'discarded:' .. queue, task) == 0 and 'discarded jobs are not listed')
    end
  end
  answer.cursor = page[1]
end

answer.cursor = '0'
if input.part ~= 'lines' or lanes.get(input.subject) then parts[input.part]() end
return answer
