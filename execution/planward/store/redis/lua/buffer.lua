-- The commit script is this file, epoch.lua, turns.lua and commit.lua, in that order.
--
-- Timers and messages are gathered from all of a script's batches, and written at its end with one command for a key.

local time = redis.call("TIME")
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

local AT_ONCE = 1000 -- Lua can pass a command only so many words
local verdicts, batch, has_written = {}, 0, false -- `batch` is the number of the one in hand

local function whole(number)
  return string.format("%d", number)
end

local function write(...)
  local reply = redis.call(...)
  has_written = true
  return reply
end

local function write_all(command, key, words)
  for first = 1, #words, AT_ONCE do
    write(command, key, unpack(words, first, math.min(first + AT_ONCE - 1, #words)))
  end
end

-- Run an action on behalf of some batches. Before the first write, an error ends the script, and the caller sends each
-- batch again alone. After it, Redis would roll nothing back: the error becomes their verdict, and the script goes on.
local function attempt(batches, action, ...)
  if not has_written then
    return action(...)
  end
  local is_ok, result = pcall(action, ...)
  if is_ok then
    return result
  end
  for number in pairs(batches) do
    verdicts[number] = type(result) == "table" and result.err or result
  end
end

local sets, lists = {}, {} -- by key: the batches that write to it, and what they write

local function gathered(buffers, key)
  local buffer = buffers[key] or { batches = {}, entries = {} }
  buffers[key], buffer.batches[batch] = buffer, true
  return buffer.entries
end

-- A sorted set's members that are to change, each with its new score, or with false to remove it.
local function scores_in(key)
  return gathered(sets, key)
end

local function push(key, message)
  table.insert(gathered(lists, key), message)
end

local lengths = {}

-- Another program may have put something else at a queue's key. That queue counts as full, so its wake-ups wait in the
-- store. An error would stop a commit halfway, with its entry written and some of its timers and records not.
local function stored_length(key)
  local reply = redis.pcall("LLEN", key)
  if type(reply) == "number" then
    return reply
  end
  return string.find(reply.err, "WRONGTYPE") and math.huge or error(reply)
end

local function length_of(key)
  lengths[key] = lengths[key] or stored_length(key)
  return lengths[key] + (lists[key] and #lists[key].entries or 0)
end

-- The oldest entries of a list, those that are not written yet included.
local function pop(key, count)
  local popped = lengths[key] ~= 0 and redis.call("RPOP", key, count) or {}
  local unwritten = lists[key] and lists[key].entries or {}
  while #popped < count and unwritten[1] do
    popped[#popped + 1] = table.remove(unwritten, 1)
  end
  return popped
end

local function flush_set(key)
  local scores, removed, added = sets[key].entries, {}, {}
  for member, score in pairs(scores) do
    scores[member] = nil
    if score then
      added[#added + 1] = score
      added[#added + 1] = member
    else
      removed[#removed + 1] = member
    end
  end
  write_all("ZREM", key, removed)
  write_all("ZADD", key, added)
end

-- Queues come last, since another program may have put something else at their keys.
local function flush()
  for key, set in pairs(sets) do
    attempt(set.batches, flush_set, key)
  end
  for key, list in pairs(lists) do
    attempt(list.batches, write_all, "LPUSH", key, list.entries)
  end
end

