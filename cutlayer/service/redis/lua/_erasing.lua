-- Put before the scripts that cancel or erase a job. It takes no arguments.

-- A running head is not interrupted, but its result is dropped. Returns the job as stored.
local function cancel(job, keep_for)
  local stored_job = finish(job, ending_as('canceled', keep_for))
  if job.lease == '' then forget_place(job) else redis.call('LREM', keyspace.LEASE .. job.lease, 1, job.id) end
  return stored_job
end

local function erase_ended_job(record)
  local name = keyspace.JOB .. record.id
  count_ended(owners_of(record.key, record.subject), redis.call('STRLEN', name), record.ended, record.expires, -1)
  redis.call('DEL', name)
end

