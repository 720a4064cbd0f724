-- Adds one web process's latest counts of requests to the service's. Counts that were added before are skipped.
--
-- Arguments:
--   1  the process's name
--   2  the number of these counts, which rises by one each time
--   then two for each count, its field and the amount to add

local added = keyspace.REQUESTS_ADDED .. ARGV[1]
if redis.call('GET', added) == ARGV[2] then return end
redis.call('SET', added, ARGV[2], 'EX', 86400)
for i = 3, #ARGV, 2 do redis.call('HINCRBY', keyspace.REQUESTS, ARGV[i], ARGV[i + 1]) end
