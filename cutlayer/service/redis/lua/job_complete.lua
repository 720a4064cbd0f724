-- Ends a lease. Only jobs that still run under it are touched, so a worker that comes too late changes nothing.
--
-- Arguments:
--   1  the lease's token
--   2  how long an ended job is kept
--   3  1 if the batch ran out of time, or else 0
--   4  the seconds that the head took for each row
--   then two for each job: its id, and its results as a JSON array or else an error message
--
-- A job of the batch that is not named waits again, as a suspect if the batch ran out of time.
-- Returns how many jobs it ended.

local token, keep_for, overran = ARGV[1], tonumber(ARGV[2]), ARGV[3] == '1'
local row_seconds, outcomes = tonumber(ARGV[4]), {}
for i = 5, #ARGV, 2 do outcomes[ARGV[i]] = ARGV[i + 1] end

-- Stores one part's results. Returns the whole job's if that was its last part.
local function add_part(job, results)
  local name = keyspace.PART_RESULTS .. job.id
  -- The parts' arrays are joined into one, which stays open until the last.
  redis.call('APPEND', name, (job.rows_done == 0 and '[' or ',') .. string.sub(results, 2, -2))
  job.rows_done = job.rows_done + job.part_rows
  -- It has started, and has shown that it can run.
  job.deadline, job.deaths = 0, 0
  if job.rows_done == job.rows then return redis.call('GET', name) .. ']' end
end

local ids, jobs = end_lease(token)
local records = fetch_records(ids)
local succeeded, ARRAY_START = ending_as('succeeded', keep_for), string.byte('[')
-- Backwards, so that jobs put back at the front keep their order.
for i = #jobs, 1, -1 do
  local job, outcome = jobs[i], outcomes[ids[i]]
  job.head_seconds = job.head_seconds + row_seconds * (job.part_rows > 0 and job.part_rows or job.rows)
  if not outcome then
    if overran then job.deaths, job.overran = math.max(job.deaths, 1), 1 end
    requeue(job)
  elseif string.byte(outcome) ~= ARRAY_START then
    finish(job, ending_as('failed', keep_for, outcome), records[i])
  else
    if job.part_rows > 0 then outcome = add_part(job, outcome) end
    if outcome then finish(job, succeeded, records[i], outcome) else requeue(job) end
  end
end
write_changes()
return #ended_ids
