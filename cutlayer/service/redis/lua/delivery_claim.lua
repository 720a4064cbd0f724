-- Leases due deliveries, a few from each receiver in turn. If the reply is lost, they wait for the lease to run out.
--
-- Arguments:
--   1  the lease's token
--   2  how long the lease lasts
--   3  the most deliveries to take
--   4  the most that may be in flight for one receiver
--   5  the most that may be in flight for one server key
--   6  as JSON, how many are in flight now, by receiver and by server key
--
-- Returns for each delivery its id, its receiver, its job as stored (nil once that has moved), and its tries so far.

local token, lease_end, most = ARGV[1], steady + ARGV[2], tonumber(ARGV[3])
local most_for_receiver, most_for_key, in_flight = tonumber(ARGV[4]), tonumber(ARGV[5]), cjson.decode(ARGV[6])
local MOST_IN_A_TURN = 32

-- Renewed about once a second, since each write goes to disk.
if redis.call('PTTL', keyspace.SENDER_SEEN) < 3000 then redis.call('SET', keyspace.SENDER_SEEN, 1, 'PX', 4000) end

-- Any receiver with deliveries in flight may have to be skipped, so that many more are read.
local to_read = most
for _ in pairs(in_flight) do to_read = to_read + 1 end

local claimed = {}
for _, receiver in ipairs(redis.call('ZRANGE', keyspace.RECEIVERS, '-inf', steady, 'BYSCORE', 'LIMIT', 0, to_read)) do
  local key = string.match(receiver, '^[^:]*')
  local key_room = most_for_key - (in_flight[key] or 0)
  local room = math.min(most_for_receiver - (in_flight[receiver] or 0), key_room, most - #claimed, MOST_IN_A_TURN)
  if room > 0 then
    for _, id in ipairs(redis.call('ZRANGE', keyspace.DUE .. receiver, '-inf', steady, 'BYSCORE', 'LIMIT', 0, room)) do
      local stored_job, tries = unpack(redis.call('HMGET', keyspace.DELIVERY .. id, 'job', 'tries'))
      redis.call('HSET', keyspace.DELIVERY .. id, 'lease', token)
      schedule(receiver, id, lease_end)
      claimed[#claimed + 1] = { id, receiver, stored_job, tries }
      in_flight[key] = (in_flight[key] or 0) + 1
    end
  elseif key_room <= 0 and not in_flight[receiver] then
    -- It goes after the others, or this key's many receivers would hide every other key's.
    redis.call('ZADD', keyspace.RECEIVERS, steady, receiver)
  end
end
return claimed
