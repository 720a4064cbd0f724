-- One step of finding the newest jobs in Redis that match a filter. It changes nothing.
--
-- Arguments:
--   1  the scan's place
--   2  as JSON, the fields that a record must have. `status` may be `queued` or `running`
--   3  the earliest time of creation
--   4  the latest
--
-- Returns the next place, and for each job its record and 1 if it has started or else 0.

local wanted, earliest, latest = cjson.decode(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local place, names = scan(ARGV[1], keyspace.JOB .. '*')

local function matches(record)
  for field, value in pairs(wanted) do
    if record[field] ~= value then return false end
  end
  return true
end

local found = {}
for _, name in ipairs(names) do
  local text = read_record(name)
  local created = tonumber(string.match(text, '"created":(%d+)'))
  if created and earliest <= created and created <= latest and string.find(text, wanted.key or '', 1, true) then
    local record = cjson.decode(text)
    local job = not record.ended and fetch_jobs({ record.id })[1]
    local started = job and has_started(job)
    if not record.ended then record.status = started and 'running' or 'queued' end
    if matches(record) then found[#found + 1] = { text, started and 1 or 0 } end
  end
end
return { place, found }
