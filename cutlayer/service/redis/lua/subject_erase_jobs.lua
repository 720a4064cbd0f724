-- One step of erasing a subject's jobs. Those that are unfinished are canceled first, and send no webhook.
--
-- Arguments:
--   1  the scan's place
--   2  the server key's id
--   3  the subject
--
-- Returns the next place, and the ids of the jobs that it erased.

local key, subject, KEEP_FOR = ARGV[2], ARGV[3], 1000
local place, names = scan(ARGV[1], keyspace.JOB .. '*')

local erased = {}
for _, name in ipairs(names) do
  local text = read_record(name)
  local record = string.find(text, '"subject":', 1, true) and string.find(text, key, 1, true) and cjson.decode(text)
  if record and record.key == key and record.subject == subject then
    local job = fetch_jobs({ record.id })[1]
    if job then
      job.webhook = 0
      record = cjson.decode(cancel(job, KEEP_FOR))
    end
    if record.ended then
      erase_ended_job(record)
      erased[#erased + 1] = record.id
    end
  end
end
write_changes()
return { place, erased }
