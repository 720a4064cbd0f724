-- Put before every job and delivery script: the list of what waits for the ledger's mover. It takes no arguments.
--
-- An entry names a job that has ended, a webhook's body, or a webhook that has been delivered. A job's entry also holds
-- what usage counts, so that it is counted even if the job expires or is erased first. No entry names a subject.
-- `queue/ended.py` reads the same format.
--
--   kind, size                     and the bytes that Redis holds for it
--   ended, expires
--   rows, feature bytes, result bytes, seconds in the head
--   id, and "KEY MODEL STATUS"

local ENTRY_FORMAT, JOB_ENTRY, BODY_ENTRY, DELIVERED_ENTRY = '<BI4ddI4I4I4fss', 1, 2, 3
local new_entries = {}

local function offer_job(id, size, ended, expires, rows, feature_bytes, result_bytes, head_seconds, names)
  if not has_mover then return end
  new_entries[#new_entries + 1] = struct.pack(
    ENTRY_FORMAT, JOB_ENTRY, size, ended, expires, rows, feature_bytes, result_bytes, head_seconds, id, names)
end

local function offer_delivery(kind, id, size)
  if not has_mover then return end
  new_entries[#new_entries + 1] = struct.pack(ENTRY_FORMAT, kind, size, now, 0, 0, 0, 0, 0, id, '')
end

local function write_entries()
  call_with_list('RPUSH', keyspace.ENDED, new_entries)
end

