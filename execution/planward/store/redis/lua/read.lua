-- Run several commands as of one moment. MULTI would do, but a Redis that is out of memory refuses it, even for reads.
--
-- KEYS     on a Cluster, every key that the commands name
-- ARGV     commands, each as the number of its words and then those
-- Returns their replies.

local replies, at = {}, 1
while at <= #ARGV do
  local last = at + ARGV[at]
  replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return replies
