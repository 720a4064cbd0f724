-- Stores and queues the jobs that fit within the limits.
--
-- Arguments:
--   1  the most unfinished jobs that a server key may have
--   2  the most that a subject may have
--   3  the prefix under which large features wait, each followed by its job's number in this call
--   4  a MessagePack array with twelve fields for each job:
--        its id and its record
--        its lane, its rows, its cost in bytes, its features' bytes, and 1 if it has a webhook or else 0
--        its deadline as a time, and as a wait from now (0 for none)
--        the web process to tell when it ends, or ''
--        for a job under an idempotency key, the ledger's last batch when it was found to lack the id; otherwise -1
--        for a job that came with a token, its subject's last erasure before that token; otherwise -1
--   then each job's features, or '' if they are large
--
-- Returns the time, the pools that need a wake-up task, and for each job one of:
--   ACCEPTED, or a refusal
--   the stored job that already has its id, and 1 if that job has started or else 0

local ACCEPTED, KEY_FULL, SUBJECT_FULL, REDIS_FULL, DISK_FULL = 1, -1, -2, -3, -4
local LEDGER_FULL, KEY_DISK_FULL, SUBJECT_DISK_FULL, LOOK_AGAIN, SUBJECT_ERASED = -5, -6, -7, -8, -9
local most_key_jobs, most_subject_jobs, incoming_prefix = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
local fields, FIELDS_PER_JOB, BEFORE_FEATURES = cmsgpack.unpack(ARGV[4]), 12, 4
-- A share of memory is a multiple of what is still free, so that the others always find room.
local KEY_SHARE, SUBJECT_SHARE = 3, 1 / 16

local figures = redis.call('MGET', keyspace.DISK_ROOM, keyspace.MOVED)
local disk_room, moved_batch = tonumber(figures[1]), tonumber(figures[2]) or 0
local some_are_over_disk_share = redis.call('EXISTS', keyspace.OVER_DISK_SHARE) == 1
local accepted_bytes, stored_load = 0, {}

local function load_of(field)
  stored_load[field] = stored_load[field] or tonumber(redis.call('HGET', keyspace.LOAD, field)) or 0
  return stored_load[field] + (load_changes[field] or 0)
end

local function is_over(owner, most_jobs, most_bytes, cost)
  local bytes = load_of(owner.bytes)
  return load_of(owner.jobs) >= most_jobs or (bytes > 0 and bytes + cost > most_bytes)
end

local function is_over_disk_share(owner)
  return redis.call('HEXISTS', keyspace.OVER_DISK_SHARE, hash_of(owner)) == 1
end

-- The token was checked before its body arrived, which can take half a minute.
local function is_erased_since(subject, last_erasure)
  subject.erased = subject.erased or tonumber(redis.call('GET', keyspace.ERASED .. hash_of(subject))) or 0
  return subject.erased > last_erasure
end

local function admit(job, ledger_batch, last_erasure)
  local key, subject = unpack(job.lane.owners)
  if last_erasure >= 0 and is_erased_since(subject, last_erasure) then return SUBJECT_ERASED end
  -- A job with this id may have moved to the ledger since the look there.
  if ledger_batch >= 0 and ledger_batch < moved_batch then return LOOK_AGAIN end
  if some_are_over_disk_share then
    if is_over_disk_share(owners_of('')[1]) then return LEDGER_FULL end
    if is_over_disk_share(key) then return KEY_DISK_FULL end
    if subject and is_over_disk_share(subject) then return SUBJECT_DISK_FULL end
  end
  if disk_room and accepted_bytes + job.cost > disk_room then return DISK_FULL end
  -- The sweep measures `room`. Unfinished jobs count against it again, as the results that they will become.
  local free = load_of('room') - load_of('bytes')
  if job.cost > free then return REDIS_FULL end
  if is_over(key, most_key_jobs, free * KEY_SHARE, job.cost) then return KEY_FULL end
  if subject and is_over(subject, most_subject_jobs, free * SUBJECT_SHARE, job.cost) then return SUBJECT_FULL end
  return ACCEPTED
end

local function answer_repeat(id, stored_job, watcher)
  local earlier = fetch_jobs({ id })[1]
  if earlier and watcher ~= '' then watch(earlier, watcher) end
  -- A write, so that a wait for replicas also covers the job that an earlier connection stored.
  redis.call('HINCRBY', keyspace.EVENTS, 'repeated', 1)
  return { stored_job, earlier and has_started(earlier) and 1 or 0 }
end

local function set_deadline(job, deadline, timeout)
  if deadline == 0 and timeout == 0 then return end
  job.deadline = math.max(steady + (timeout > 0 and timeout or deadline - now), 1)
  redis.call('ZADD', keyspace.DEADLINES, job.deadline, job.id)
end

local ids = {}
for i = 1, #fields, FIELDS_PER_JOB do ids[#ids + 1] = fields[i] end
local existing = fetch_records(ids)

local answers, new_records, new_values, new_ids_by_lane = {}, {}, {}, {}
local created_field = string.format(',"created":%d}', now)
for number = 1, #ids do
  local last = number * FIELDS_PER_JOB
  local id, record, lane, rows, cost, feature_bytes, webhook, deadline, timeout, watcher, ledger_batch, last_erasure =
    unpack(fields, last - FIELDS_PER_JOB + 1, last)
  local features = ARGV[BEFORE_FEATURES + number]
  local job = new_job(id, lane, rows, cost, feature_bytes, webhook)
  local incoming = features == '' and incoming_prefix .. number
  local stored_job = new_records[id] or existing[number]
  local answer = stored_job and answer_repeat(id, stored_job, watcher) or admit(job, ledger_batch, last_erasure)
  -- A full Redis will have refused the large features.
  if answer == ACCEPTED and incoming and redis.call('PERSIST', incoming) == 0 then answer = REDIS_FULL end
  answers[number] = answer

  if answer == ACCEPTED then
    job.watchers = watcher
    set_deadline(job, deadline, timeout)
    save(job)
    count_unfinished(job, 1)
    accepted_bytes = accepted_bytes + job.cost
    new_ids_by_lane[job.lane] = new_ids_by_lane[job.lane] or {}
    table.insert(new_ids_by_lane[job.lane], id)

    new_records[id] = string.sub(record, 1, -2) .. created_field
    new_values[#new_values + 1] = keyspace.JOB .. id
    new_values[#new_values + 1] = new_records[id]
    if incoming then
      redis.call('RENAME', incoming, keyspace.FEATURES .. id)
    else
      new_values[#new_values + 1] = keyspace.FEATURES .. id
      new_values[#new_values + 1] = features
    end
  elseif incoming then
    dropped_keys[#dropped_keys + 1] = incoming
  end
end

call_with_list('MSET', nil, new_values)
write_changes()
-- The disk is measured only once a second, and a burst can fill it sooner.
if disk_room and accepted_bytes > 0 then redis.call('DECRBY', keyspace.DISK_ROOM, accepted_bytes) end

local pools, to_wake = {}, {}
for lane, new_ids in pairs(new_ids_by_lane) do
  push(lane, 'RPUSH', new_ids, steady)
  pools[lane.pool] = true
end
for pool in pairs(pools) do
  redis.call('HSET', keyspace.LAST_ACCEPTED, pool, steady)
  if wake_workers(pool) then to_wake[#to_wake + 1] = pool end
end
return { now, to_wake, answers }
