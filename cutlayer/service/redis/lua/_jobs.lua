-- Put before every job script: how jobs are stored, and the steps that the scripts share. It takes no arguments.
--
-- A job's record is the JSON that callers are shown. Decoding and encoding it would be most of Redis's work, so scripts
-- only append fields to it. Where a field stands twice, as `status` does once the job has ended, the last one holds.
--
-- What the scripts need to know of an unfinished job is its state, which is small and binary:
--
--   rows, cost    its rows, and the bytes set aside for its features and results
--   rows_done     the rows that have results, for a job that is too large for one batch and is run in parts
--   part_rows     the rows of the part that is running, or 0
--   feature_bytes and head_seconds, for usage
--   accepted      steady time
--   deadline      steady time, or 0 for none
--   deaths        how often its worker has stopped while running it. Over 0 it is a suspect, and is run alone
--   overran       1 if it has been in a batch that ran out of time
--   webhook       1 if it has one
--   lease         the token that it runs under, or ''
--   watchers      the web processes to tell when it ends, with spaces between
--   lane          see _turns.lua
--
-- Changes gather in tables and `write_changes` writes them: a few large commands cost far less than many small ones.

local STATE_FORMAT = '<I4I4I4I4I4fddBBBss'
local known_jobs = {}
local changed_states, ended_ids, dropped_keys, totals, announcements = {}, {}, {}, {}, {}

local function decode_state(id, state)
  local rows, cost, rows_done, part_rows, feature_bytes, head_seconds, accepted, deadline, deaths, overran, webhook,
    lease, watchers, lane_start = struct.unpack(STATE_FORMAT, state)
  return {
    id = id, rows = rows, cost = cost, rows_done = rows_done, part_rows = part_rows, accepted = accepted,
    deadline = deadline, deaths = deaths, overran = overran, webhook = webhook, lease = lease, watchers = watchers,
    feature_bytes = feature_bytes, head_seconds = head_seconds, lane = lane_named(string.sub(state, lane_start)),
  }
end

local function save(job)
  known_jobs[job.id] = job
  changed_states[#changed_states + 1] = job.id
  changed_states[#changed_states + 1] = struct.pack(STATE_FORMAT, job.rows, job.cost, job.rows_done, job.part_rows,
    job.feature_bytes, job.head_seconds, job.accepted, job.deadline, job.deaths, job.overran, job.webhook, job.lease,
    job.watchers) .. job.lane.name
end

local function new_job(id, lane_name, rows, cost, feature_bytes, webhook)
  return {
    id = id, rows = tonumber(rows), cost = tonumber(cost), rows_done = 0, part_rows = 0, accepted = steady,
    deadline = 0, deaths = 0, overran = 0, webhook = tonumber(webhook), lease = '', watchers = '',
    feature_bytes = feature_bytes, head_seconds = 0, lane = lane_named(lane_name),
  }
end

-- Returns the unfinished jobs with these ids, with false for each other id. It sees this script's own changes.
local function fetch_jobs(ids)
  local jobs = call_with_list('HMGET', keyspace.STATES, ids)
  for i, id in ipairs(ids) do
    if known_jobs[id] == nil then known_jobs[id] = jobs[i] and decode_state(id, jobs[i]) end
    jobs[i] = known_jobs[id]
  end
  return jobs
end

local function fetch_records(ids)
  local names = {}
  for i = 1, #ids do names[i] = keyspace.JOB .. ids[i] end
  return call_with_list('MGET', nil, names)
end

local function has_started(job)
  return job.lease ~= '' or job.rows_done > 0
end

-- Counts a job as unfinished (sign 1), or no longer (sign -1).
local function count_unfinished(job, sign)
  add(load_changes, 'bytes', sign * job.cost)
  add(load_changes, job.lane.pool_field, sign)
  for _, owner in ipairs(job.lane.owners) do
    add(load_changes, owner.bytes, sign * job.cost)
    add(load_changes, owner.jobs, sign)
  end
end

-- Describes one way to end: the status, how long the job is then kept, and any error message.
local function ending_as(status, keep_for, message)
  local expires = now + keep_for
  local error_field = message and ',"error":' .. cjson.encode(message) or ''
  return {
    status = status,
    expires = expires,
    expires_text = string.format('%d', expires),
    fields = string.format(',"status":"%s","ended":%d,"expires":%d%s}', status, now, expires, error_field),
  }
end

-- Ends an unfinished job, and returns it as stored. `record` is read here if the caller does not have it.
local function finish(job, ending, record, results)
  local id, name = job.id, keyspace.JOB .. job.id
  local open_record = string.sub(record or redis.call('GET', name), 1, -2)
  local stored_job = results and open_record .. ending.fields .. '\n' .. results or open_record .. ending.fields
  redis.call('SET', name, stored_job, 'PXAT', ending.expires_text)

  known_jobs[id] = false
  ended_ids[#ended_ids + 1] = id
  if job.rows_done > 0 or job.part_rows > 0 then
    dropped_keys[#dropped_keys + 1] = keyspace.PART_FEATURES .. id
    dropped_keys[#dropped_keys + 1] = keyspace.PART_RESULTS .. id
  else
    dropped_keys[#dropped_keys + 1] = keyspace.FEATURES .. id
  end
  if job.deadline > 0 then redis.call('ZREM', keyspace.DEADLINES, id) end
  count_unfinished(job, -1)
  count_ended(job.lane.owners, #stored_job, now, ending.expires, 1)
  offer_job(id, #stored_job, now, ending.expires, job.rows, job.feature_bytes, results and #results or 0,
    job.head_seconds, job.lane.key_and_model .. ending.status)
  add(totals, job.lane.model_and_version .. ':' .. ending.status, 1)

  if job.watchers ~= '' then
    announcements[job.watchers] = announcements[job.watchers] or {}
    table.insert(announcements[job.watchers], stored_job)
  end
  if job.webhook == 1 then create_delivery(cjson.decode(open_record .. ending.fields), stored_job) end
  return stored_job
end

local function expire(job, keep_for)
  finish(job, ending_as('expired', keep_for, 'The deadline passed before the job ran.'))
end

-- Puts ids into a lane with RPUSH, at its back, or with LPUSH, at its front.
local function push(lane, command, ids, accepted)
  if redis.call('ZADD', keyspace.OLDEST .. lane.pool, 'LT', accepted, lane.name) == 1 then join_turns(lane) end
  call_with_list(command, keyspace.LANE .. lane.name, ids)
end

-- Makes a job wait again, at the front of its lane or of its pool's suspects.
local function requeue(job)
  if job.part_rows > 0 and job.rows_done == 0 then
    redis.call('RENAME', keyspace.PART_FEATURES .. job.id, keyspace.FEATURES .. job.id)
  end
  job.lease, job.part_rows = '', 0
  save(job)
  if job.deadline > 0 then redis.call('ZADD', keyspace.DEADLINES, job.deadline, job.id) end
  if job.deaths > 0 then
    redis.call('LPUSH', keyspace.SUSPECTS .. job.lane.pool, job.id)
  else
    push(job.lane, 'LPUSH', { job.id }, job.accepted)
  end
end

-- Removes jobs from the front of a lane for as long as `take(job)` returns true. Returns whether any still wait.
--
-- A job that ends while it waits leaves its id in the lane, and a later job may even have the same id. So an id counts
-- only if its state says that it waits here, and the others are dropped.
local function take_from_lane(lane, take)
  local MOST_DROPPED = 5000
  local list, page_size, dropped = keyspace.LANE .. lane.name, 32, 0
  while dropped < MOST_DROPPED do
    local page = fetch_jobs(redis.call('LRANGE', list, 0, page_size - 1))
    for i, job in ipairs(page) do
      if not (job and known_jobs[job.id] and job.lane == lane and job.lease == '' and job.deaths == 0) then
        dropped = dropped + 1
      elseif not take(job) then
        if i > 1 then redis.call('LTRIM', list, i - 1, -1) end
        redis.call('ZADD', keyspace.OLDEST .. lane.pool, job.accepted, lane.name)
        return true
      end
    end
    if #page < page_size then
      redis.call('DEL', list)
      redis.call('ZREM', keyspace.OLDEST .. lane.pool, lane.name)
      return false
    end
    redis.call('LTRIM', list, page_size, -1)
    page_size = math.min(page_size * 2, 256)
  end
  return true
end

-- Forgets the place of a job that has ended while it waited, so that ids do not pile up where no worker runs.
local function forget_place(job)
  if job.deaths > 0 then
    redis.call('LREM', keyspace.SUSPECTS .. job.lane.pool, 0, job.id)
  elseif not take_from_lane(job.lane, function() return false end) then
    leave_turns(job.lane)
  end
end

-- Ends a lease, and returns its ids and its jobs. A job leaves the lease's list when it is canceled.
local function end_lease(token)
  local ids = redis.call('LRANGE', keyspace.LEASE .. token, 0, -1)
  dropped_keys[#dropped_keys + 1] = keyspace.LEASE .. token
  redis.call('ZREM', keyspace.LEASES, token)
  return ids, fetch_jobs(ids)
end

-- Has the job sent to this web process when it ends.
local function watch(job, process)
  if string.find(job.watchers, process, 1, true) then return end
  job.watchers = job.watchers == '' and process or job.watchers .. ' ' .. process
  save(job)
end

local function write_changes()
  call_with_list('HSET', keyspace.STATES, changed_states)
  call_with_list('HDEL', keyspace.STATES, ended_ids)
  call_with_list('DEL', nil, dropped_keys)
  write_load()
  write_entries()
  for field, amount in pairs(totals) do
    redis.call('HINCRBY', keyspace.TOTALS, field, amount)
    redis.call('HSET', keyspace.TOTALS, string.match(field, '^.*:') .. 'last', now)
  end
  for watchers, stored_jobs in pairs(announcements) do
    local message = table.concat(stored_jobs, '\0')
    for process in string.gmatch(watchers, '%S+') do
      redis.call('PUBLISH', keyspace.ENDED_CHANNEL .. process, message)
    end
  end
end

