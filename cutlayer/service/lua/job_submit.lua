-- Stores and queues jobs that fit within the limits.
-- ARGV: most unfinished jobs per key, most per subject, then each job's JSON and features.
-- Returns: now, the pools to ring, and for each job 1 (stored), the job that already has its id, or a refusal:
--          -1 its key holds too much, -2 its subject does, -3 Redis is full.

local key_jobs, subject_jobs = tonumber(ARGV[1]), tonumber(ARGV[2])
local jobs, ids = {}, {}
for i = 3, #ARGV, 2 do
  local job = cjson.decode(ARGV[i])
  jobs[#jobs + 1], ids[#ids + 1] = job, job.id
end
local existing = spread('MGET', prefixed('cl:job:', ids))

local before = {}
local function level(field)
  before[field] = before[field] or tonumber(redis.call('HGET', 'cl:load', field) or 0)
  return before[field] + (load[field] or 0)
end

local function refusal(job)
  -- The sweep measures `room`. Unfinished jobs count against it again, as the results that they will become.
  local room = level('room')
  if level('bytes') + job.cost > room then return -3 end
  if level('jobs:' .. job.key) >= key_jobs then return -1 end
  -- No key may take more than half of what is left, so another key always finds room.
  local own = level('bytes:' .. job.key)
  if own > 0 and own + job.cost > room - level('bytes') then return -1 end
  if job.subject and level('jobs:' .. job.key .. ':' .. job.subject) >= subject_jobs then return -2 end
end

local answers, seen, lanes, pools = {}, {}, {}, {}
for i, job in ipairs(jobs) do
  local earlier = seen[job.id] or existing[i]
  if earlier then
    local first = decode(earlier)
    if job.watchers and watch(first, job.watchers[1]) then earlier = store(first) end
    seen[job.id], answers[i] = earlier, earlier
    -- A write, so that a wait for replicas also covers the job that an earlier connection stored.
    redis.call('HINCRBY', 'cl:events', 'repeated', 1)
  else
    answers[i] = refusal(job) or 1
  end
  if answers[i] == 1 then
    job.created = now
    if job.timeout then job.deadline, job.timeout = now + job.timeout, nil end
    if job.deadline then redis.call('ZADD', 'cl:deadlines', job.deadline, job.id) end
    seen[job.id] = store(job)
    stored[#stored + 1] = 'cl:features:' .. job.id
    stored[#stored + 1] = ARGV[2 * i + 2]
    count(job, 1)
    local lane = lane_of(job)
    lanes[lane] = lanes[lane] or { pool = job.pool }
    table.insert(lanes[lane], job.id)
  end
end

flush()
for lane, queued in pairs(lanes) do
  spread('RPUSH', queued, 'cl:lane:' .. lane)
  redis.call('ZADD', 'cl:lanes:' .. queued.pool, 'NX', now, lane)
  pools[queued.pool] = true
end
local ring = {}
for pool in pairs(pools) do
  if wake(pool) then ring[#ring + 1] = pool end
end
return { now, ring, answers }
