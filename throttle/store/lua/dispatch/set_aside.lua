-- Keeps what a call cannot deal with out of the way of the next, and brings it back.
--
-- set_aside         a hash of records, each with `what` it is and the `cause`, until an operator's repair.
--                   One may have a `piece` of work, the key in which a value is `kept`, or a `pause`.
-- unreadable:<n>    a value or a whole key that could not be read. It expires some time after that repair.
-- deferred:<lane>   pieces of work that wait for their lane to be rebuilt
-- leases:aside      the leases of such pieces. They keep their permits.
--
-- A piece is a table with its `kind`, which is a key of `resume` below, and all that is needed to do it later.
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local discards = require('queue.discards')
local families = require('dispatch.families')
local intake = require('dispatch.intake')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local leases = require('workers.leases')
local lists = require('base.lists')
local pauses = require('limits.pauses')
local returns = require('workers.returns')
local upkeep = require('dispatch.upkeep')
local set_aside = { key = call.prefix .. 'set_aside', OWNER = 'aside' }
local run, prefix = redis.call, call.prefix
local KEPT_AFTER_REPAIR = 30 * 86400 * 1000

function set_aside.deferred_key(lane_id)
  return prefix .. 'deferred:' .. lane_id
end

function set_aside.add(record, name)
  record.what = string.gsub(string.sub(record.what, 1, 300), '[^ -~]', '?') -- It may quote any bytes.
  db.hset(set_aside.key, name or call.integer(call.new_ticket()), cmsgpack.pack(record))
end

function set_aside.read(name)
  local packed = run('HGET', set_aside.key, name)
  local has_read, record = pcall(cmsgpack.unpack, packed)
  call.bytes = call.bytes + #packed
  return has_read and type(record) == 'table' and record or { what = 'something', cause = 'its record is unreadable' }
end

-- Return a name for a key that keeps what could not be read.
function set_aside.new_key()
  local key
  repeat
    key = prefix .. 'unreadable:' .. call.integer(call.new_ticket())
  until run('EXISTS', key) == 0
  return key
end

-- Return the name of a new key that has this value.
function set_aside.keep(value)
  local key = set_aside.new_key()
  db.set(key, value, nil, false)
  return key
end

function set_aside.keep_for_a_while(key)
  db.expire(key, KEPT_AFTER_REPAIR)
end

-- Take a held job's record out of `jobs`. Its lane must then be rebuilt. Return what it is, in words.
function set_aside.job(id, cause)
  local packed, what = run('HGET', jobs.key, id), 'a held job'
  if not packed then return nil end
  db.hset(jobs.key, id, false, packed)
  local record = { what = what, cause = cause, job = id, kept = set_aside.keep(packed) }
  if families.is_readable(jobs.key, packed) then -- Its lane may be gone by the time of a repair.
    record.lane = select(2, cmsgpack.unpack_one(packed))
    record.lane_text = run('HGET', lanes.texts_key, record.lane)
  end
  set_aside.add(record, 'job ' .. id)
  return what
end

function set_aside.has_job(id)
  return run('HEXISTS', set_aside.key, 'job ' .. id) == 1
end

-- Take a lease from its owner. Return its new token.
function set_aside.lease(owner, token)
  local new_token = owner .. '/' .. token
  for _, stem in ipairs({ '', '!' }) do
    db.hset(leases.key(set_aside.OWNER), stem .. new_token, run('HGET', leases.key(owner), stem .. token))
    db.hset(leases.key(owner), stem .. token, false)
  end
  return new_token
end

local resume = {}

function resume.timer(piece)
  upkeep.carry_out(piece.member)
end

function resume.arrival(piece)
  local arrival = piece.arrival
  ARGV[#ARGV + 1] = piece.message -- luacheck: ignore 122
  arrival.message, call.input.lanes = #ARGV - 2, { [arrival.lane] = piece.lane_text }
  local job = intake.new_job(arrival)
  local discard = intake.take(job, arrival)
  if discard then
    counters.count(job.demands, discard.reason, -1) -- Both of these count it.
    discards.add(job, discard)
  end
end

function resume.finish(piece)
  leases.finish(set_aside.OWNER, piece.token, unpack(piece.report, 1, 2))
end

function resume.release(piece)
  returns.release(set_aside.OWNER, piece.token, unpack(piece.report, 1, 3))
end

function resume.lose(piece)
  if run('HEXISTS', leases.key(set_aside.OWNER), piece.token) == 1 then returns.lose(set_aside.OWNER, piece.token) end
end

function set_aside.defer(piece, lane_id)
  lists.push(set_aside.deferred_key(lane_id), cmsgpack.pack(piece))
end

-- Do a piece of work that was deferred.
function set_aside.resume(packed)
  local piece = cmsgpack.unpack(packed)
  resume[piece.kind](piece)
end

-- Undo what a record stands for, in a rebuild of the whole partition. Return true if it is of a job
-- that cannot be brought back.
function set_aside.bring_back(name)
  local record = set_aside.read(name)
  db.hset(set_aside.key, name, false)
  local piece, pause = record.piece, record.pause
  if pause then db.zset(pauses.key(pause.scope), pause.key, pause.before or false) end
  if piece and piece.kind == 'timer' and not upkeep.knows(piece.member) then
    record.kept = set_aside.keep(piece.member)
  elseif piece then
    set_aside.defer(piece, '')
  end
  if record.lane_text then db.hset(lanes.texts_key, record.lane, record.lane_text) end
  local job = record.job and run('GET', record.kept)
  if job and families.is_readable(jobs.key, job) then
    db.hset(jobs.key, record.job, job)
    db.delete(record.kept)
  elseif record.kept then
    set_aside.keep_for_a_while(record.kept)
    return record.job or record.is_job
  end
end

return set_aside
