-- The store's epoch and its count of commits: see `witness.py`. Part of the commit script.
--
-- An epoch's name is an origin, which a flush takes away, and the server's replication id, which a restart or a
-- failover changes. INFO gives that id, and costs as much as a commit. It is left out only if all of this holds:
--   - INFO has shown this epoch on this very socket. A restart closes every socket.
--   - The last INFO showed no replica, so nothing can have taken over.
--   - That was within TRUSTED_FOR, since a proxy may keep a socket open while its server restarts.

local TRUSTED_FOR = 20 -- milliseconds
local EPOCH, EPOCHS, REPLICAS = KEYS[1], KEYS[2], KEYS[3]

local function read_epoch(text, replicas_text, seen_on_socket)
  local name, count, last, checked_at = string.match(text or "", "^(%S+) (%d+) (%d+) (%d+)$")
  local stored = { name = name, count = tonumber(count), last = last, checked_at = tonumber(checked_at) }
  stored.online, stored.lately = 0, 0
  if name == seen_on_socket and now >= stored.checked_at and now < stored.checked_at + TRUSTED_FOR then
    return stored
  end

  local replication = redis.call("INFO", "replication")
  local id = string.match(replication, "master_replid:(%x+)")
  local server = id or string.match(redis.call("INFO", "server"), "run_id:(%x+)") or "" -- some hosts show only this
  local epoch, present = stored, (name and string.match(name, "^%d+") or whole(micros)) .. "-" .. string.sub(server, 1, 12)
  if name ~= present then
    local before = redis.call("HMGET", EPOCHS, present, present .. ":last")
    epoch = { name = present, count = tonumber(before[1]) or 0, last = before[2] or "0", follows = stored }
  end
  local counted_on, lately = string.match(replicas_text or "", "^(%x*) (%d+)$")
  epoch.server, epoch.lately = server, counted_on == server and tonumber(lately) or 0
  epoch.online = select(2, string.gsub(replication, "state=online", ""))
  local is_alone = id and epoch.lately == 0 and string.find(replication, "role:master%s+connected_slaves:0%s")
  epoch.checked_at = is_alone and now or 0
  return epoch
end

local function put_away(epoch)
  write("HSET", EPOCHS, epoch.name, whole(epoch.count), epoch.name .. ":last", epoch.last)
end

-- `to_set` has other strings by their keys, to be written with the same command.
local function write_epoch(epoch, commits, replica_missed_for, to_set)
  if epoch.follows then
    if epoch.follows.name then
      put_away(epoch.follows)
    end
    write("HSETNX", EPOCHS, epoch.name .. ":began", whole(now))
  end
  if commits > 0 then
    epoch.count, epoch.last = epoch.count + commits, whole(now)
  end
  if epoch.is_ended then
    put_away(epoch)
    write("DEL", EPOCH)
  elseif commits > 0 or epoch.follows then
    to_set[EPOCH] = string.format("%s %d %s %d", epoch.name, epoch.count, epoch.last, epoch.checked_at)
  end
  local words = {}
  for key, text in pairs(to_set) do
    words[#words + 1] = key
    words[#words + 1] = text
  end
  for first = 1, #words, AT_ONCE do
    write("MSET", unpack(words, first, math.min(first + AT_ONCE - 1, #words)))
  end
  if epoch.online > 0 and epoch.online >= epoch.lately then
    write("SET", REPLICAS, epoch.server .. " " .. epoch.online, "PX", replica_missed_for)
  end
end

