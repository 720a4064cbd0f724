-- Gives the mover the open batch: the first entries of the list in _ended.lua. A batch stays open, and is given out
-- again, until a mover reports that the ledger has committed it. What it names then leaves Redis, and the next opens.
--
-- Arguments:
--   1  the token of the last batch that the ledger has committed
--   2  that batch's number
--   3  the token for a new batch
--   4  the most entries in a batch
--   5  the most bytes that they may name
--
-- Returns the time, the number of the last batch that left Redis, the open batch's token and its entries, and how many
-- entries wait in all.

local committed_token, committed_number, new_token = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local most_entries, most_bytes = tonumber(ARGV[4]), tonumber(ARGV[5])
local moved_number = tonumber(redis.call('GET', keyspace.MOVED)) or 0

-- Returns the latest time at which one of them expires.
local function drop_jobs(names, entries)
  local dropped, owners_by_key, latest = {}, {}, 0
  local last_ended, ended_field
  for i, stored_job in ipairs(call_with_list('MGET', nil, names)) do
    local _, size, ended, expires, _, _, _, _, _, key_and_more = struct.unpack(ENTRY_FORMAT, entries[i])
    if ended ~= last_ended then last_ended, ended_field = ended, string.format('"ended":%d', ended) end
    -- Otherwise it has been erased or has expired, and its id may belong to a new job by now.
    local is_same = stored_job and #stored_job == size and string.find(stored_job, ended_field, 1, true)
    if is_same and not dropped[names[i]] then
      local owners = owners_by_key[key_and_more]
      if string.find(stored_job, '"subject":', 1, true) then
        local record = cjson.decode(string.match(stored_job, '^[^\n]*'))
        owners = owners_of(record.key, record.subject)
      elseif not owners then
        owners = owners_of(string.match(key_and_more, '^%S*'))
        owners_by_key[key_and_more] = owners
      end
      count_ended(owners, size, ended, expires, -1)
      dropped[#dropped + 1], dropped[names[i]] = names[i], true
    end
    if expires > latest then latest = expires end
  end
  call_with_list('DEL', nil, dropped)
  return latest
end

local function drop_body(id)
  local name = keyspace.DELIVERY .. id
  local stored_job, key, subject, refund_at = unpack(redis.call('HMGET', name, 'job', 'key', 'subject', 'refund_at'))
  if not stored_job then return end
  local owners = owners_of(key, subject)
  charge(owners, -#stored_job)
  if refund_at then refund_later(owners, -#stored_job, tonumber(refund_at)) end
  redis.call('HINCRBY', name, 'bytes', -#stored_job)
  redis.call('HSET', name, 'expires', expiry_of(stored_job))
  redis.call('HDEL', name, 'job')
end

local function close_batch(count)
  local job_names, job_entries, latest = {}, {}, redis.call('PEXPIRETIME', keyspace.MOVED)
  for _, entry in ipairs(redis.call('LPOP', keyspace.ENDED, count) or {}) do
    local kind, _, _, _, _, _, _, _, id = struct.unpack(ENTRY_FORMAT, entry)
    if kind == JOB_ENTRY then
      job_names[#job_names + 1], job_entries[#job_entries + 1] = keyspace.JOB .. id, entry
    elseif kind == BODY_ENTRY then
      drop_body(id)
    else
      latest = math.max(latest, redis.call('PEXPIRETIME', keyspace.DELIVERY .. id))
      redis.call('DEL', keyspace.DELIVERY .. id)
    end
  end
  latest = math.max(latest, drop_jobs(job_names, job_entries))
  write_load()
  redis.call('DEL', keyspace.OPEN_BATCH)
  moved_number = math.max(moved_number, committed_number)
  if latest > now then redis.call('SET', keyspace.MOVED, moved_number, 'PXAT', string.format('%d', latest)) end
end

local function open_batch()
  local entries, bytes = {}, 0
  for i, entry in ipairs(redis.call('LRANGE', keyspace.ENDED, 0, most_entries - 1)) do
    if bytes >= most_bytes then break end
    local _, size = struct.unpack('<BI4', entry)
    entries[i], bytes = entry, bytes + size
  end
  if #entries > 0 then redis.call('HSET', keyspace.OPEN_BATCH, 'token', new_token, 'count', #entries) end
  return entries
end

local token, count = unpack(redis.call('HMGET', keyspace.OPEN_BATCH, 'token', 'count'))
if token == committed_token then close_batch(count) end
local is_open = token and token ~= committed_token
local entries = is_open and redis.call('LRANGE', keyspace.ENDED, 0, count - 1) or open_batch()
return { now, moved_number, is_open and token or new_token, entries, redis.call('LLEN', keyspace.ENDED) }
