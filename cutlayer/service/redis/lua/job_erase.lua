-- Erases a job if it has ended, together with its delivery.
--
-- Arguments:
--   1  the job's id

local text = read_record(keyspace.JOB .. ARGV[1])
local record = text ~= '' and cjson.decode(text)
if not (record and record.ended) then return end

erase_ended_job(record)
if record.webhook then erase_delivery(delivery_id(record)) end
write_load()
