-- Says what takes up an owner's share, or all of Redis, for the message of a refusal. It changes nothing.
--
-- Arguments:
--   1  the server key's id, or '' for the whole service
--   2  the subject, or ''
--
-- Returns:
--   its unfinished jobs, and its bytes in all
--   the bytes of ended jobs among those, and the wait until the first of them expire
--   the key's webhooks that are pending or have failed
--   the wait until the first of its jobs in the ledger expires, if it is over its share there
--   1 if a mover takes ended jobs, or else 0

local key, subject = ARGV[1], ARGV[2]
local owner = table.remove(owners_of(key, subject))

local function count(hash, field)
  return tonumber(redis.call('HGET', hash, field)) or 0
end

local jobs, webhooks = 0, 0
for _, each in ipairs(key == '' and redis.call('HKEYS', keyspace.API_KEYS) or { key }) do
  jobs = jobs + count(keyspace.LOAD, table.remove(owners_of(each, subject)).jobs)
  webhooks = webhooks + redis.call('ZCARD', keyspace.PENDING_DELIVERIES .. each)
  webhooks = webhooks + redis.call('ZCARD', keyspace.FAILED_DELIVERIES .. each)
end

local bytes, ended_bytes, first_refund = count(keyspace.LOAD, owner.bytes), 0, nil
for _, at in ipairs(redis.call('ZRANGE', keyspace.REFUND_TIMES, 0, -1)) do
  local refunds = keyspace.REFUNDS .. at
  local refund = key == '' and redis.call('EXISTS', refunds) or count(refunds, owner.bytes)
  ended_bytes = ended_bytes + refund
  if refund > 0 then first_refund = first_refund or tonumber(at) end
end
if key == '' then
  -- Nothing adds up the ended jobs of all keys, so they are taken to be what the rest leaves unexplained.
  local RECORD_BYTES = 1000
  local rest = count(keyspace.LOAD, 'bytes') + (jobs + webhooks) * RECORD_BYTES
  bytes = tonumber(string.match(redis.call('INFO', 'memory'), '\nused_memory_dataset:(%d+)')) or 0
  ended_bytes = first_refund and math.max(bytes - rest, 0) or 0
end

local ledger_wait = count(keyspace.OVER_DISK_SHARE, hash_of(owner)) - now
return { jobs, bytes, ended_bytes, (first_refund or now) - now, webhooks, ledger_wait, has_mover and 1 or 0 }
