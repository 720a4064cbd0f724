-- Put before every job script: whose jobs go next. It takes no arguments.
--
-- A lane is the waiting jobs of one caller for one head, in order of arrival. Its name is a path:
--
--   POOL/PRIORITY/HEAD/KEY/SUBJECT
--
-- Each shorter path names a group, whose members are the paths one step longer. In every group, the member that has
-- used the least time in a head goes next. So priorities, heads, server keys and subjects each share time evenly.
--
-- A member is listed only while it has waiting jobs. It joins at the group's level: the used time of the member that
-- was served last. It therefore waits for no backlog, and gains nothing by leaving and coming back. This is known as
-- self-clocked fair queueing.

local POOL_DEPTH, PRIORITY_DEPTH, HEAD_DEPTH, KEY_DEPTH, LANE_DEPTH = 1, 2, 3, 4, 5
local known_lanes = {}

-- Returns a lane by its name. `path` lists its groups from the pool down, and then the lane itself.
local function lane_named(name)
  if not known_lanes[name] then
    local pool, priority, head, key, subject = string.match(name, '^([^/]*)/([^/]*)/([^/]*)/([^/]*)/(.*)$')
    local priority_group = pool .. '/' .. priority
    local head_group = priority_group .. '/' .. head
    known_lanes[name] = {
      name = name,
      path = { pool, priority_group, head_group, head_group .. '/' .. key, name },
      pool = pool,
      pool_field = 'pool:' .. pool,
      head = head,
      model_and_version = string.match(head, '^[^:]*:[^:]*'),
      key_and_model = key .. ' ' .. string.match(head, '^[^:]*') .. ' ',
      owners = owners_of(key, subject),
    }
  end
  return known_lanes[name]
end

-- Lists a lane that has just got its first waiting job, and those of its groups that had none.
local function join_turns(lane)
  local levels = redis.call('HMGET', keyspace.TURN_LEVELS, unpack(lane.path, POOL_DEPTH, KEY_DEPTH))
  for depth = KEY_DEPTH, POOL_DEPTH, -1 do
    local added = redis.call('ZADD', keyspace.TURNS .. lane.path[depth], 'NX', levels[depth] or 0, lane.path[depth + 1])
    if added == 0 then return end
  end
end

-- Takes a member off its group's list. Returns whether the group has other members.
local function remove_member(group, member)
  redis.call('ZREM', keyspace.TURNS .. group, member)
  if redis.call('EXISTS', keyspace.TURNS .. group) == 1 then return true end
  redis.call('HDEL', keyspace.TURN_LEVELS, group)
  return false
end

-- Takes an empty lane off the lists, and those of its groups that this leaves empty.
local function leave_turns(lane)
  for depth = KEY_DEPTH, POOL_DEPTH, -1 do
    if remove_member(lane.path[depth], lane.path[depth + 1]) then return end
  end
end

-- Adds what it has `spent` to the time that a member had `used`. Returns whether the group still has waiting jobs.
local function end_turn(group, member, used, spent, still_waiting)
  -- A head that could not run for an hour must not have the next hour to itself.
  local MOST_CREDIT = 1
  if not still_waiting and not remove_member(group, member) then return false end
  local level = tonumber(redis.call('HGET', keyspace.TURN_LEVELS, group)) or 0
  used = math.max(used, level - MOST_CREDIT)
  if still_waiting then
    redis.call('ZADD', keyspace.TURNS .. group, used + spent, member)
    level = math.max(level, used)
  else
    level = math.max(level, used + spent)
  end
  redis.call('HSET', keyspace.TURN_LEVELS, group, level)
  return true
end

local function has_waiting_jobs(pool)
  return redis.call('EXISTS', keyspace.TURNS .. pool, keyspace.SUSPECTS .. pool) > 0
end

-- For a pool with waiting jobs: wakes a worker that is blocked in Redis, and returns whether the caller must send a
-- wake-up task. One is kept in Celery's queue while jobs wait, so that a worker which has just gone idle is woken again.
local function wake_workers(pool)
  local SENDING_MILLISECONDS = 400
  signal(keyspace.JOBS_SIGNAL .. pool)
  if redis.call('LLEN', keyspace.CELERY_QUEUE .. pool) > 0 then return false end
  local sent = tonumber(redis.call('HGET', keyspace.WAKEUP_SENT, pool)) or 0
  if steady - sent < SENDING_MILLISECONDS then return false end
  redis.call('HSET', keyspace.WAKEUP_SENT, pool, steady)
  return true
end

