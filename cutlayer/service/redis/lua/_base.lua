-- Put before every script: the clocks, and two helpers. It takes no arguments.
--
-- Every script is safe to run twice, because a client repeats a call whose reply it lost.
--
-- Times are milliseconds on Redis's clock, so the hosts' clocks need not agree. `now` is that clock as it stands, and
-- is for times that callers see or that Redis expires keys by. `steady` is the same clock with its steps backward
-- taken out, and is for waiting: leases, deadlines and retries. The sweep notices each step, and raises the offset.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local clock = redis.call('MGET', keyspace.SWEPT, keyspace.CLOCK_OFFSET, keyspace.ADOPTED)
local last_sweep, clock_offset = tonumber(clock[1]), tonumber(clock[2]) or 0
local steady = math.max(now + clock_offset, last_sweep or 0)
-- Whether a mover takes ended jobs to a ledger. It is read with the clocks only to save a command.
local has_mover = clock[3]

-- Calls a command with a long list of arguments, in chunks that fit Lua's stack. `key` is nil for a command that
-- takes only the list. Returns the reply, with the chunks' lists joined.
local function call_with_list(command, key, list)
  local CHUNK = 2000
  local joined = {}
  for first = 1, #list, CHUNK do
    local last = math.min(first + CHUNK - 1, #list)
    local reply
    if key then
      reply = redis.call(command, key, unpack(list, first, last))
    else
      reply = redis.call(command, unpack(list, first, last))
    end
    if #list <= CHUNK then return reply end
    if type(reply) == 'table' then
      for i = 1, #reply do joined[#joined + 1] = reply[i] end
    end
  end
  return joined
end

-- Wakes one process that is blocked on this list.
local function signal(list)
  if redis.call('LLEN', list) == 0 then redis.call('RPUSH', list, 1) end
end

