-- Compare, then write, atomically.
--
-- KEYS[1]     the epochs
-- KEYS[2]     a key that is never there
-- KEYS[3]     the most replicas that the server has had online lately
-- KEYS[4..]   on a Cluster, every key that the commands name
-- ARGV[1..2]  the earliest and the latest time at which the commit may be made, in milliseconds, or 0 and 0
-- ARGV[3]     1 to be taken even by a Redis that is out of memory
-- ARGV[4]     what to add to the epoch's count of commits, or "" to leave the epochs alone
-- ARGV[5..6]  the epoch that the store must be in, or "", and the least that its count may be
-- ARGV[7]     for how many milliseconds a replica that has gone is still counted
-- ARGV[8]     the number of comparisons
-- ARGV[9..]   those, each as the value expected ("" for nil) and a command that reads it, and then the commands to run
--             if all hold. A command is the number of its words, and then those.
-- Returns 1 or, on a conflict, 0; the epoch; its count; and the number of replicas.

local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A restart or a failover changes the replication id, and a flush takes the origin away.
local origin, epoch, count = false, "", false
local server, online, lately = nil, 0, 0
if ARGV[4] ~= "" then
  origin = redis.call("HGET", KEYS[1], "origin") or time[1] .. time[2]
  local replication = redis.call("INFO", "replication")
  server = string.match(replication, "master_replid:(%x+)")
    or string.match(redis.call("INFO", "server"), "run_id:(%x+)") -- some hosted servers show only this
  epoch = origin .. "-" .. string.sub(server or "", 1, 12)
  count = tonumber(redis.call("HGET", KEYS[1], epoch))
  online = select(2, string.gsub(replication, "state=online", ""))
  lately = tonumber(redis.call("HGET", KEYS[3], server or "")) or 0
end
local replicas = math.max(online, lately)
local conflict = { 0, epoch, count or 0, replicas }

if ARGV[2] ~= "0" and (now < tonumber(ARGV[1]) or now > tonumber(ARGV[2])) then
  return conflict
end
if ARGV[5] ~= "" and (epoch ~= ARGV[5] or (count or 0) < tonumber(ARGV[6])) then
  return conflict
end

local at = 9
local function run()
  local first, last = at + 1, at + ARGV[at]
  at = last + 1
  if ARGV[first] == "KEEP" then -- HSETNX, which also adds the bytes of a new field to the hash's "size"
    local hash, field, text = unpack(ARGV, first + 1, last)
    return redis.call("HSETNX", hash, field, text) == 1 and redis.call("HINCRBY", hash, "size", #field + #text)
  end
  if ARGV[first] == "NUMBER" then -- ZADD, with a score above all earlier ones, even those that Redis has lost
    local set, counter, member = unpack(ARGV, first + 1, last)
    local number = string.format("%d", math.max((redis.call("GET", counter) or 0) + 1, time[1] * 1000000 + time[2]))
    redis.call("SET", counter, number)
    return redis.call("ZADD", set, number, member)
  end
  if turns[ARGV[first]] then
    return turns[ARGV[first]](now, unpack(ARGV, first + 1, last))
  end
  if ARGV[first] == "PUBLISH" then -- it only saves a waiter time, and an ACL may refuse it
    return redis.pcall(unpack(ARGV, first, last))
  end
  return redis.call(unpack(ARGV, first, last))
end

for _ = 1, tonumber(ARGV[8]) do
  local expected = ARGV[at]
  at = at + 1
  if tostring(run() or "") ~= expected then
    return conflict
  end
end

if ARGV[3] == "1" then -- Redis judges a script by its first write, and always lets a deletion through
  redis.call("DEL", KEYS[2])
end
if origin and not count then
  count = 0
  redis.call("HSET", KEYS[1], "origin", origin, epoch, count, epoch .. ":began", string.format("%d", now))
end
if ARGV[4] == "1" then
  count = count + 1
  redis.call("HSET", KEYS[1], epoch, string.format("%d", count), epoch .. ":last", string.format("%d", now))
end
if online > 0 and online >= lately then
  if online > lately then
    redis.call("DEL", KEYS[3]) -- what an earlier server had
    redis.call("HSET", KEYS[3], server or "", online)
  end
  redis.call("PEXPIRE", KEYS[3], ARGV[7])
end
while at <= #ARGV do
  run()
end
return { 1, epoch, count or 0, replicas }
