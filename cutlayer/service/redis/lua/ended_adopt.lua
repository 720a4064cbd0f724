-- One step of listing for the mover what ended before this Redis had one. From the first step on, scripts list whatever
-- ends. Something may so be listed twice, and the mover allows for that. It takes no arguments.
--
-- Returns 1 once all is listed, or else 0.

local place = redis.call('GET', keyspace.ADOPTED)
if place == 'all' then return 1 end
has_mover = true

local function adopt_job(name)
  local text = read_record(name)
  local record = text ~= '' and cjson.decode(text)
  if not (record and record.ended) then return end
  local size, names = redis.call('STRLEN', name), table.concat({ record.key, record.model, record.status }, ' ')
  offer_job(record.id, size, record.ended, record.expires, record.rows or 0, 0, math.max(size - #text - 1, 0), 0, names)
end

local function adopt_delivery(name)
  local kind = redis.call('HGET', name, 'status') == 'delivered' and DELIVERED_ENTRY or BODY_ENTRY
  offer_delivery(kind, string.sub(name, #keyspace.DELIVERY + 1), redis.call('HSTRLEN', name, 'job'))
end

local next_place, names = scan(place or '', '*')
for _, name in ipairs(names) do
  if string.sub(name, 1, #keyspace.JOB) == keyspace.JOB then
    adopt_job(name)
  elseif string.sub(name, 1, #keyspace.DELIVERY) == keyspace.DELIVERY then
    adopt_delivery(name)
  end
end
write_entries()
redis.call('SET', keyspace.ADOPTED, next_place == '' and 'all' or next_place)
return next_place == '' and 1 or 0
