-- Cancels a job if it is unfinished.
--
-- Arguments:
--   1  the job's id
--   2  how long an ended job is kept
--
-- Returns the job as stored, or nil if Redis has none.

local id, keep_for = ARGV[1], tonumber(ARGV[2])
local job = fetch_jobs({ id })[1]
if not job then return redis.call('GET', keyspace.JOB .. id) end

local stored_job = cancel(job, keep_for)
write_changes()
return stored_job
