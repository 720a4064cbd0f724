-- Put before every job and delivery script: the steps that they share for webhooks. It takes no arguments.
--
-- A receiver is one server key with one host and port.

-- A delivery's id stays unique even when an expired job's id is used again.
local function delivery_id(record)
  return string.format('msg_%s_%d', record.id, record.ended)
end

local function expiry_of(stored_job)
  return string.match(stored_job, '"expires":(%d+)')
end

-- Sets when a delivery is next due, or with no time takes it off the schedule. A receiver is due when its earliest
-- delivery is, but not before the present, so one that was just served goes after the others.
local function schedule(receiver, id, due)
  local deliveries = keyspace.DUE .. receiver
  if due then redis.call('ZADD', deliveries, due, id) else redis.call('ZREM', deliveries, id) end
  local first = redis.call('ZRANGE', deliveries, 0, 0, 'WITHSCORES')[2]
  if first then
    redis.call('ZADD', keyspace.RECEIVERS, math.max(tonumber(first), steady), receiver)
  else
    redis.call('ZREM', keyspace.RECEIVERS, receiver)
  end
end

-- Retries outlast the job, so a delivery keeps its own copy of it, and is charged for by itself.
local function create_delivery(record, stored_job)
  local OVERHEAD_BYTES = 512
  local id, bytes = delivery_id(record), #stored_job + OVERHEAD_BYTES
  redis.call('HSET', keyspace.DELIVERY .. id, 'job', stored_job, 'key', record.key, 'subject', record.subject or '',
    'receiver', record.receiver, 'url', record.webhook, 'status', 'pending', 'tries', 0, 'attempts', '', 'bytes', bytes)
  redis.call('ZADD', keyspace.PENDING_DELIVERIES .. record.key, steady, id)
  charge(owners_of(record.key, record.subject), bytes)
  offer_delivery(BODY_ENTRY, id, #stored_job)
  schedule(record.receiver, id, steady)
  signal(keyspace.DELIVERIES_SIGNAL)
end

-- Returns a delivery's owners and the bytes that they are charged for it, and calls off any refund that was planned.
local function reclaim_charge(id)
  local name = keyspace.DELIVERY .. id
  local key, subject, bytes, refund_at = unpack(redis.call('HMGET', name, 'key', 'subject', 'bytes', 'refund_at'))
  local owners = owners_of(key, subject)
  bytes = tonumber(bytes) or 0
  if refund_at then
    refund_later(owners, -bytes, tonumber(refund_at))
    redis.call('HDEL', name, 'refund_at')
  end
  return owners, bytes
end

local function erase_delivery(id)
  local key, receiver = unpack(redis.call('HMGET', keyspace.DELIVERY .. id, 'key', 'receiver'))
  if not key then return end
  local owners, bytes = reclaim_charge(id)
  charge(owners, -bytes)
  redis.call('DEL', keyspace.DELIVERY .. id)
  redis.call('ZREM', keyspace.PENDING_DELIVERIES .. key, id)
  redis.call('ZREM', keyspace.FAILED_DELIVERIES .. key, id)
  schedule(receiver, id, nil)
end

