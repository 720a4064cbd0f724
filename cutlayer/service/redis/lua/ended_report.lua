-- Records what the mover says of the ledger, and who may store no more in it. Both run out if the mover falls silent.
--
-- Arguments:
--   1  how long they hold
--   2  the report as JSON
--   then two for each owner that is over its share: its hash, and when the first of its jobs expires

redis.call('SET', keyspace.LEDGER_REPORT, ARGV[2], 'PX', ARGV[1])
redis.call('DEL', keyspace.OVER_DISK_SHARE)
call_with_list('HSET', keyspace.OVER_DISK_SHARE, { unpack(ARGV, 3) })
redis.call('PEXPIRE', keyspace.OVER_DISK_SHARE, ARGV[1])
