-- Compare, then write, atomically.
--
-- ARGV[1]    the number of comparisons
-- ARGV[2..]  those, each as the value expected ("" for nil) and a command that reads it, and then the commands to run
--            if all hold. A command is the number of its words, and then those.
-- Returns "committed" or "conflict".

local at = 2
local function run()
  local first, last = at + 1, at + ARGV[at]
  at = last + 1
  return redis.call(unpack(ARGV, first, last))
end

for _ = 1, tonumber(ARGV[1]) do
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
