-- Erases a job if it has ended, together with its delivery.
-- ARGV: id.

local job = fetch({ ARGV[1] })[1]
if not job or not job.ended then return end
redis.call('DEL', 'cl:job:' .. job.id)
if job.webhook then
  local id = delivery_id(job)
  redis.call('DEL', 'cl:delivery:' .. id)
  redis.call('ZREM', 'cl:deliveries:pending:' .. job.key, id)
  redis.call('ZREM', 'cl:deliveries:failed:' .. job.key, id)
  schedule(job.receiver, id, nil)
end
