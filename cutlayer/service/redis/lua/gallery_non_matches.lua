-- Counts the non-matches of jobs that have searched a shared gallery, and says whose results may be given out.
--
-- Arguments:
--   1  the most non-matches that a subject may have in one window
--   2  the window's seconds, from the subject's first non-match
--   then two for each job: its subject's counter, and how many of its rows found no match
--
-- Returns 1 or 0 for each job. A second run counts the rows again, which can only refuse a subject sooner.

local most, window_seconds = tonumber(ARGV[1]), ARGV[2]
local allowed = {}
for i = 3, #ARGV, 2 do
  local counter, rows = ARGV[i], tonumber(ARGV[i + 1])
  local before = tonumber(redis.call('GET', counter)) or 0
  -- At the limit even a match is withheld, or a subject could go on guessing and keep the guesses that match.
  allowed[#allowed + 1] = before < most and before + rows <= most and 1 or 0
  if rows > 0 then
    redis.call('INCRBY', counter, rows)
    if before == 0 then redis.call('EXPIRE', counter, window_seconds) end
  end
end
return allowed
