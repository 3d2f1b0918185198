-- Remove a message that is too large to send back for LREM.
--
-- KEYS[1]    its list
-- ARGV[1]    its length
-- ARGV[2..3] its first and its last bytes

local length, first, last = tonumber(ARGV[1]), ARGV[2], ARGV[3]
for _, message in ipairs(redis.call("LRANGE", KEYS[1], 0, -1)) do
  if #message == length and message:sub(1, #first) == first and message:sub(-#last) == last then
    return redis.call("LREM", KEYS[1], 1, message)
  end
end
