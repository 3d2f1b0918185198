-- Compare, then write, atomically.
--
-- ARGV[1]  JSON: a list of [expected, command], where the command reads one value and "" stands for nil
-- ARGV[2]  JSON: a list of commands to run if every comparison holds
-- Returns "committed" or "conflict".
--
-- Every argument is a string, because cjson rounds numbers.

for _, guard in ipairs(cjson.decode(ARGV[1])) do
  if tostring(redis.call(unpack(guard[2])) or "") ~= guard[1] then
    return "conflict"
  end
end
for _, command in ipairs(cjson.decode(ARGV[2])) do
  redis.call(unpack(command))
end
return "committed"
