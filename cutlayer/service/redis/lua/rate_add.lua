-- Adds what one web process has let through to its callers' rates in the whole service. Run twice, it holds those
-- callers back for a moment too long.
--
-- Arguments: two for each caller, its hash and the milliseconds that its new requests take at its rate.
--
-- Returns for each caller how far its requests are ahead of its rate, in milliseconds.

local ahead = {}
for i = 1, #ARGV, 2 do
  local name = keyspace.RATE .. ARGV[i]
  local busy_until = math.max(tonumber(redis.call('GET', name)) or 0, steady) + ARGV[i + 1]
  redis.call('SET', name, busy_until, 'PX', math.ceil(busy_until - steady))
  ahead[#ahead + 1] = busy_until - steady
end
return ahead
