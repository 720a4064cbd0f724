-- Records attempts. Only the holder of a delivery's lease can.
--
-- Arguments:
--   1  how long a failed delivery is kept
--   then five for each attempt:
--      the delivery's id, the lease's token, the delivery's new status, the wait before its next try,
--      and the attempt as JSON

local keep_failed_for = tonumber(ARGV[1])
local MOST_HISTORY_BYTES = 8192

-- Its attempts can be read for as long as the job is kept.
local function mark_delivered(id, stored_job)
  local owners, bytes = reclaim_charge(id)
  charge(owners, -bytes)
  redis.call('HDEL', keyspace.DELIVERY .. id, 'job', 'bytes')
  local expires = stored_job and expiry_of(stored_job) or redis.call('HGET', keyspace.DELIVERY .. id, 'expires')
  redis.call('PEXPIREAT', keyspace.DELIVERY .. id, expires)
  offer_delivery(DELIVERED_ENTRY, id, 0)
end

local function mark_failed(id, key)
  local name, failed = keyspace.DELIVERY .. id, keyspace.FAILED_DELIVERIES .. key
  redis.call('ZREMRANGEBYSCORE', failed, '-inf', now - keep_failed_for)
  redis.call('ZADD', failed, now, id)
  redis.call('PEXPIRE', failed, keep_failed_for)
  redis.call('PEXPIREAT', name, now + keep_failed_for)
  local owners, bytes = reclaim_charge(id)
  local refund_at = refund_time(now, now + keep_failed_for)
  refund_later(owners, bytes, refund_at)
  redis.call('HSET', name, 'refund_at', refund_at)
end

for i = 2, #ARGV, 5 do
  local id, token, status, wait, attempt = unpack(ARGV, i, i + 4)
  local name = keyspace.DELIVERY .. id
  local lease, key, receiver, attempts, stored_job =
    unpack(redis.call('HMGET', name, 'lease', 'key', 'receiver', 'attempts', 'job'))
  if lease == token then
    attempts = attempts .. attempt .. '\n'
    if #attempts > MOST_HISTORY_BYTES then attempts = string.match(attempts, '\n(.*)') end
    redis.call('HSET', name, 'status', status, 'attempts', attempts, 'lease', '')
    redis.call('HINCRBY', name, 'tries', 1)
    redis.call('HINCRBY', keyspace.EVENTS, 'webhook_' .. status, 1)
    if status == 'pending' then
      schedule(receiver, id, steady + wait)
    else
      schedule(receiver, id, nil)
      redis.call('ZREM', keyspace.PENDING_DELIVERIES .. key, id)
      if status == 'delivered' then mark_delivered(id, stored_job) else mark_failed(id, key) end
    end
  end
end
write_load()
write_entries()
