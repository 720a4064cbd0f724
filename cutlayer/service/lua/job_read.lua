-- Reads jobs, and has those that a request waits for sent to its web process when they end.
-- ARGV: for each job, its id and the process's channel, or '' when nobody waits.
-- Returns: each job as stored, or nil.

local ids = {}
for i = 1, #ARGV, 2 do ids[#ids + 1] = ARGV[i] end
local values = spread('MGET', prefixed('cl:job:', ids))
for i, value in ipairs(values) do
  if value and ARGV[2 * i] ~= '' then
    local job = decode(value)
    if watch(job, ARGV[2 * i]) then store(job) end
  end
end
flush()
return values
