-- Notes that a subject is erased, which ends the tokens that were made for it until now.
--
-- Arguments:
--   1  the hash of its key and its name
--   2  the longest that a token lives
--
-- Returns the erasure's time, which is later than that of any earlier one.

local name = keyspace.ERASED .. ARGV[1]
local erased = math.max(now, (tonumber(redis.call('GET', name)) or 0) + 1)
redis.call('SET', name, erased, 'PX', ARGV[2])
redis.call('PUBLISH', keyspace.CATALOG_CHANNEL, '')
return erased
