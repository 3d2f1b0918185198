-- Note that a worker has reached Redis. The time is read here, since a worker may have been trying for a whole outage.
--
-- KEYS[1]    since when workers have reached Redis with no gap
-- KEYS[2]    a key that is never there. Deleting it first gets the rest past a Redis that is out of memory.
-- ARGV[1]    the length of a gap, in milliseconds

redis.call("DEL", KEYS[2])
local time = redis.call("TIME")
redis.call("SET", KEYS[1], string.format("%s%03d", time[1], math.floor(time[2] / 1000)), "NX")
redis.call("PEXPIRE", KEYS[1], ARGV[1])
