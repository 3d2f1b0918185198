-- Compare, then write, atomically.
--
-- ARGV[1..2]  the earliest and the latest time at which the commit may be made, in milliseconds, or 0 and 0
-- ARGV[3]     the number of comparisons
-- ARGV[4..]   those, each as the value expected ("" for nil) and a command that reads it, and then the commands to run
--             if all hold. A command is the number of its words, and then those.
-- Returns "committed" or "conflict".

if ARGV[2] ~= "0" then
  local time = redis.call("TIME")
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  if now < tonumber(ARGV[1]) or now > tonumber(ARGV[2]) then
    return "conflict"
  end
end

local at = 4
local function run()
  local first, last = at + 1, at + ARGV[at]
  at = last + 1
  return redis.call(unpack(ARGV, first, last))
end

for _ = 1, tonumber(ARGV[3]) do
  local expected = ARGV[at]
  at = at + 1
  if tostring(run() or "") ~= expected then
    return "conflict"
  end
end
while at <= #ARGV do
  run()
end
return "committed"
