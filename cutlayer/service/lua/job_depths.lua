-- Measures the queue, and changes nothing.
-- Returns: for each pool its name, its unfinished jobs, and the age of the oldest.

local oldest = {}
local function see(pool, id)
  local job = id and fetch({ id })[1]
  if job and not job.ended then oldest[pool] = math.min(oldest[pool] or now, job.created) end
end

for _, token in ipairs(redis.call('ZRANGE', 'cl:leases', 0, -1)) do
  local lease = cjson.decode(redis.call('GET', 'cl:lease:' .. token))
  see(lease.pool, lease.ids[1])
end

local depths = {}
for _, pool in ipairs(redis.call('SMEMBERS', 'cl:pools')) do
  see(pool, redis.call('LINDEX', 'cl:suspects:' .. pool, -1))
  for _, lane in ipairs(redis.call('ZRANGE', 'cl:lanes:' .. pool, 0, -1)) do
    see(pool, redis.call('LINDEX', queue_of(pool, lane), 0))
  end
  local unfinished = tonumber(redis.call('HGET', 'cl:load', 'pool:' .. pool) or 0)
  depths[#depths + 1] = { pool, unfinished, now - (oldest[pool] or now) }
end
return depths
