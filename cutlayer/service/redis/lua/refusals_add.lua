-- Counts refusals, and notes when each key last got each. Run twice, it counts twice, which only metrics can see.
--
-- Arguments: three for each count, its cause, the server key's id, and the amount to add.

for i = 1, #ARGV, 3 do
  redis.call('HINCRBY', keyspace.EVENTS, 'refused:' .. ARGV[i], ARGV[i + 2])
  redis.call('ZADD', keyspace.REFUSED, now, ARGV[i] .. ' ' .. ARGV[i + 1])
end
