-- Adds a sample to the history, unless another process has just added one, and drops the samples that are too old.
--
-- Arguments:
--   1  the least time between two samples
--   2  how long samples are kept
--   3  the sample as JSON

if redis.call('ZCOUNT', keyspace.HISTORY, now - ARGV[1], now) > 0 then return end
-- The time makes the member unique: an idle service's samples are all alike.
redis.call('ZADD', keyspace.HISTORY, now, string.format('[%d,%s]', now, ARGV[3]))
redis.call('ZREMRANGEBYSCORE', keyspace.HISTORY, '-inf', now - ARGV[2])
-- Samples from the future are from before the clock was set back.
redis.call('ZREMRANGEBYSCORE', keyspace.HISTORY, now + 1, '+inf')
