-- Moves jobs from the front of a list that cutlayer 0.1 stored into today's queue.
--
-- Arguments:
--   1  the list
--   2  the sorted set that names the list, or ''
--   3  the list's name in that set
--   then six for each id, in the list's order:
--      the id, and its job's lane ('' if the job has ended or is gone)
--      its rows, its cost in bytes, 1 if it has a webhook or else 0, and its deadline or 0
--
-- The jobs' records, features and charges stay as they are.

local list, index, name_in_index = ARGV[1], ARGV[2], ARGV[3]

for i = 4, #ARGV, 6 do
  local id, lane, rows, cost, webhook, deadline = unpack(ARGV, i, i + 5)
  -- Otherwise another process is moving the same list.
  if redis.call('LINDEX', list, 0) ~= id then break end
  redis.call('LPOP', list)
  if lane ~= '' and redis.call('EXISTS', keyspace.FEATURES .. id) == 1 and not fetch_jobs({ id })[1] then
    local job = new_job(id, lane, rows, cost, redis.call('STRLEN', keyspace.FEATURES .. id), webhook)
    job.deadline = tonumber(deadline)
    if job.deadline > 0 then redis.call('ZADD', keyspace.DEADLINES, job.deadline, id) end
    save(job)
    push(job.lane, 'RPUSH', { id }, steady)
  end
end
write_changes()
if index ~= '' and redis.call('EXISTS', list) == 0 then redis.call('ZREM', index, name_in_index) end
