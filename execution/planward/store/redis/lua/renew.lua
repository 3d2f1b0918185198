-- Extend the leases of calls that still run. A lease that has ended with its outcome stays ended.
--
-- KEYS[1]    the timers
-- KEYS[2]    a key that is never there. Deleting it first gets the rest past a Redis that is out of memory.
-- ARGV[1]    the length of a lease, in milliseconds, plus the start of the leases' band
-- ARGV[2..]  tokens

redis.call("DEL", KEYS[2])
local time = redis.call("TIME")
local score = string.format("%d", time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[1])
for i = 2, #ARGV do
  redis.call("ZADD", KEYS[1], "XX", "GT", score, ARGV[i])
end
