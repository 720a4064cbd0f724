-- Sets one field of a hash. As a script it may write to a full Redis, where workers and faults must stay visible.
--
-- Arguments:
--   1  the hash's name
--   2  the field
--   3  its value

redis.call('HSET', ARGV[1], ARGV[2], ARGV[3])
