-- One step of erasing a subject's deliveries. The last step also removes its name from the counts.
--
-- Arguments:
--   1  the scan's place
--   2  the server key's id
--   3  the subject
--
-- Returns the next place.

local key, subject = ARGV[2], ARGV[3]
local place, names = scan(ARGV[1], keyspace.DELIVERY .. '*')

for _, name in ipairs(names) do
  local its_key, its_subject = unpack(redis.call('HMGET', name, 'key', 'subject'))
  if its_key == key and its_subject == subject then erase_delivery(string.sub(name, #keyspace.DELIVERY + 1)) end
end
write_load()

if place == '' then
  -- What has just expired is still charged for, until its refund falls due.
  local owner = owners_of(key, subject)[2]
  for _, at in ipairs(redis.call('ZRANGE', keyspace.REFUND_TIMES, 0, -1)) do
    charge({ owner }, -(tonumber(redis.call('HGET', keyspace.REFUNDS .. at, owner.bytes)) or 0))
    redis.call('HDEL', keyspace.REFUNDS .. at, owner.bytes)
  end
  write_load()
end
return place
