-- Put before the scripts that go through all of Redis's jobs or deliveries, a step in each call. It takes no arguments.

-- Returns the next place, or '' at the end, and some of the keys that match. The first place is ''.
local function scan(place, pattern)
  local KEYS_IN_A_STEP = 500
  -- A cursor means nothing to another Redis, or after a restart, so the scan then begins again.
  local run = string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
  local cursor = string.match(place, '^' .. run .. ':(%d+)$') or '0'
  local next_cursor, names = unpack(redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', KEYS_IN_A_STEP))
  return next_cursor == '0' and '' or run .. ':' .. next_cursor, names
end

-- Reads a job's record without its results, which may be large.
local function read_record(name)
  local USUAL_BYTES = 1024
  local text = redis.call('GETRANGE', name, 0, USUAL_BYTES - 1)
  if #text == USUAL_BYTES and not string.find(text, '\n', 1, true) then text = redis.call('GET', name) end
  return string.sub(text, 1, (string.find(text, '\n', 1, true) or 0) - 1)
end

