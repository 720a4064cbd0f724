-- Put before every job and delivery script: who holds how much of Redis. It takes no arguments.
--
-- The owners of a job are its server key and, if it came with a token, its subject. They are charged for the job's
-- bytes for as long as Redis holds them. Changes gather in tables, and `write_load` writes them.

local load_changes, refund_changes = {}, {}

local function add(counts, field, amount)
  counts[field] = (counts[field] or 0) + amount
end

-- Returns the key and then the subject, if there is one, each as its two fields in the load.
local function owners_of(key, subject)
  local owners = { { bytes = 'bytes:' .. key, jobs = 'jobs:' .. key } }
  if subject and subject ~= '' then
    local name = key .. ':' .. subject
    owners[2] = { bytes = 'bytes:' .. name, jobs = 'jobs:' .. name }
  end
  return owners
end

-- An owner as `service/hashes.py` names it. The empty key stands for the whole service.
local function hash_of(owner)
  owner.hash = owner.hash or string.sub(redis.sha1hex(string.sub(owner.jobs, #'jobs:' + 1)), 1, 16)
  return owner.hash
end

-- A negative charge is a refund.
local function charge(owners, bytes)
  for i = 1, #owners do add(load_changes, owners[i].bytes, bytes) end
end

-- When to refund what Redis keeps from one time until another. It is rounded up, so that refunds share few times.
local function refund_time(from, expires)
  local step = math.ceil((expires - from) / 64000) * 1000
  return math.ceil(expires / step) * step
end

-- Redis expires a key without telling us, so the sweep makes the refund at this time. Negative bytes call it off.
local function refund_later(owners, bytes, at)
  refund_changes[at] = refund_changes[at] or {}
  for i = 1, #owners do add(refund_changes[at], owners[i].bytes, bytes) end
end

-- Charges an ended job's owners for its bytes until it expires (sign 1), or takes that back (sign -1).
local function count_ended(owners, size, ended, expires, sign)
  local OVERHEAD_BYTES = 128
  local bytes = sign * (size + OVERHEAD_BYTES)
  charge(owners, bytes)
  refund_later(owners, bytes, refund_time(ended, expires))
end

local function increment(hash, changes)
  for field, amount in pairs(changes) do
    if amount ~= 0 and redis.call('HINCRBY', hash, field, amount) == 0 then redis.call('HDEL', hash, field) end
  end
end

local function write_load()
  increment(keyspace.LOAD, load_changes)
  for at, changes in pairs(refund_changes) do
    increment(keyspace.REFUNDS .. at, changes)
    redis.call('ZADD', keyspace.REFUND_TIMES, at, at)
  end
  load_changes, refund_changes = {}, {}
end

