-- Compare, then write, atomically, for each of several batches in turn. `connection.py` makes the words.
--
-- KEYS[1..3]  the present epoch, the earlier ones, and the most replicas that the server has had online lately
-- KEYS[4]     a key that is never there
-- KEYS[5..]   on a Cluster, every key that the commands name
-- ARGV[1]     1 to be taken even by a Redis that is out of memory
-- ARGV[2]     the epoch that this socket has last been told, or ""
-- ARGV[3]     for how many milliseconds a replica that has gone is still counted
-- ARGV[4..]   the batches, each as:
--   +0      the number of its words
--   +1, +2  the earliest and the latest time at which it may be made, in milliseconds, or 0 and 0
--   +3      what to add to the epoch's count of commits, or "" if it has nothing to do with epochs
--   +4, +5  the epoch that the store must be in, or "", and the least that its count may be
--   +6, +7  the number of strings to compare, and of other comparisons
--   +8..    the strings, each as a key and the value expected ("" for nil, "*" for any); the others, each as the value
--           expected and a command that reads it; and the commands to run if all hold. A command is the number of its
--           words, and then those.
-- Returns the epoch, its count, the number of replicas, and for each batch a verdict, an error's text, or in place of
-- COMMITTED a list of the message that it has taken.

local STRINGS_CHANGED, COMMITTED, OTHER_CONFLICT = 0, 1, 2
local HEAD_BYTES = 32

local starts, names, strings, needs_epoch = {}, { EPOCH, REPLICAS }, {}, false
local at = 4
while at <= #ARGV do
  starts[#starts + 1], needs_epoch = at, needs_epoch or ARGV[at + 3] ~= ""
  for name = at + 8, at + 7 + 2 * ARGV[at + 6], 2 do
    if not strings[ARGV[name]] then
      names[#names + 1], strings[ARGV[name]] = ARGV[name], true
    end
  end
  at = at + ARGV[at]
end
for first = needs_epoch and 1 or 3, #names, AT_ONCE do
  for index, text in ipairs(redis.call("MGET", unpack(names, first, math.min(first + AT_ONCE - 1, #names)))) do
    strings[names[first + index - 1]] = text or ""
  end
end
local epoch = needs_epoch and read_epoch(strings[EPOCH], strings[REPLICAS], ARGV[2])

-- Commands of our own. Each is given where its first and its last argument are in ARGV.
local own, feeds, takers, heads = {}, {}, {}, {}

-- A list's last entry, unless it has another length.
local function tail(list, length)
  local entries = redis.call("LRANGE", list, math.max(length - 1, 0), length)
  return entries[2] and "longer" or entries[1] or ""
end

-- TAIL list length
function own.TAIL(first)
  return tail(ARGV[first], ARGV[first + 1])
end

-- ENTRY list length last_entry entry head keeps_head: RPUSH, or a conflict unless TAIL gives `last_entry`.
-- It must be its batch's first write, so that a conflict leaves nothing behind. The batch must count, since heads are
-- written with the epoch.
-- The key `head` caches the last entry's first bytes, which hold its unique id. It is read by the script's one MGET,
-- which spares the TAIL. Release 1 appends without updating it, so the length that RPUSH returns is checked too.
function own.ENTRY(first, last)
  local list, length, last_entry, entry, head, keeps_head = unpack(ARGV, first, last)
  local is_known = last_entry ~= "" and strings[head] == string.sub(last_entry, 1, HEAD_BYTES)
  if not is_known and tail(list, length) ~= last_entry then
    verdicts[batch] = OTHER_CONFLICT
  elseif write("RPUSH", list, entry) ~= length + 1 then
    write("RPOP", list)
    verdicts[batch] = OTHER_CONFLICT
  elseif keeps_head == "1" then
    strings[head] = string.sub(entry, 1, HEAD_BYTES)
    heads[head] = strings[head]
  elseif strings[head] ~= "" then
    strings[head], heads[head] = "", nil
    write("DEL", head)
  end
end

-- KEEP hash field text...: HSETNX, which also adds the bytes of the new fields to the hash's "size".
function own.KEEP(first, last)
  local fields, new, added = {}, {}, 0
  for field = first + 1, last, 2 do
    fields[#fields + 1] = ARGV[field]
  end
  local found = redis.call("HMGET", ARGV[first], "size", unpack(fields))
  for index, field in ipairs(fields) do
    if not found[index + 1] then
      local text = ARGV[first + 2 * index]
      new[#new + 1] = field
      new[#new + 1], added = text, added + #field + #text
    end
  end
  if added > 0 then
    write("HSET", ARGV[first], "size", whole((found[1] or 0) + added), unpack(new))
  end
end

-- NUMBER set counter member: ZADD, with a score above all earlier ones, even those that Redis has lost.
function own.NUMBER(first, last)
  local set, counter, member = unpack(ARGV, first, last)
  local number = whole(math.max((redis.call("GET", counter) or 0) + 1, micros))
  write("SET", counter, number)
  write("ZADD", set, number, member)
end

-- SCORE set member score...: ZADD or, with a score of "", ZREM, at the script's end.
function own.SCORE(first, last)
  local scores = scores_in(ARGV[first])
  for member = first + 1, last, 2 do
    scores[ARGV[member]] = ARGV[member + 1] ~= "" and ARGV[member + 1]
  end
end

-- SHIFT set min max amount: add that to each score in a range.
function own.SHIFT(first, last)
  local set, min, max, amount = unpack(ARGV, first, last)
  local scores, found = scores_in(set), redis.call("ZRANGE", set, min, max, "BYSCORE", "WITHSCORES")
  for member = 1, #found, 2 do
    scores[found[member]] = whole(found[member + 1] + amount)
  end
end

-- PUSH list message: LPUSH, at the script's end.
function own.PUSH(first)
  push(ARGV[first], ARGV[first + 1])
end

function own.WAKE(first, last)
  wake(unpack(ARGV, first, last))
end

-- A queue is fed once, after all the batches.
function own.FEED(first, last)
  feeds[ARGV[first]] = { batch = batch, first = first, last = last }
end

-- TAKE queue: RPOP, once the queue is fed.
function own.TAKE(first)
  takers[ARGV[first]] = takers[ARGV[first]] or {}
  table.insert(takers[ARGV[first]], batch)
end

function own.END_EPOCH()
  epoch.is_ended = true
end

-- TRY command...: for a hint that only saves somebody time, and so must not stop a commit halfway. An ACL may refuse
-- it, or another program may have put something else at its key.
function own.TRY(first, last)
  redis.pcall(unpack(ARGV, first, last))
end

local function run(call)
  local first, last = at + 1, at + ARGV[at]
  at = last + 1
  local command = ARGV[first]
  if own[command] then
    return own[command](first + 1, last)
  elseif command == "SET" or command == "DEL" then
    for key = first + 1, command == "SET" and first + 1 or last do
      strings[ARGV[key]] = nil -- so a later batch in this script that compares it has a conflict
    end
  end
  return call(unpack(ARGV, first, last))
end

local function compare(start)
  at = start + 8
  for _ = 1, tonumber(ARGV[start + 6]) do
    if strings[ARGV[at]] ~= ARGV[at + 1] and ARGV[at + 1] ~= "*" then
      return STRINGS_CHANGED
    end
    at = at + 2
  end
  if ARGV[start + 2] ~= "0" and (now < tonumber(ARGV[start + 1]) or now > tonumber(ARGV[start + 2])) then
    return OTHER_CONFLICT
  end
  if ARGV[start + 4] ~= "" and (epoch.name ~= ARGV[start + 4] or epoch.count < tonumber(ARGV[start + 5])) then
    return OTHER_CONFLICT
  end
  for _ = 1, tonumber(ARGV[start + 7]) do
    local expected = ARGV[at]
    at = at + 1
    if tostring(run(redis.call) or "") ~= expected then
      return OTHER_CONFLICT
    end
  end
  return COMMITTED
end

local commits, counted = 0, {}
for number, start in ipairs(starts) do
  local own_batch, stop = { [number] = true }, start + ARGV[start]
  batch = number
  verdicts[number] = attempt(own_batch, compare, start) or verdicts[number]
  if verdicts[number] == COMMITTED then
    if ARGV[1] == "1" then -- Redis judges a script by its first write, and always lets a deletion through
      write("DEL", KEYS[4])
    end
    while at < stop and verdicts[number] == COMMITTED do
      attempt(own_batch, run, write)
    end
    if ARGV[start + 3] ~= "" and verdicts[number] ~= OTHER_CONFLICT then
      commits, counted[number] = commits + ARGV[start + 3], true
    end
  end
end

-- The default queue's comes last, since the others hand it their new plans.
for _, is_default in ipairs({ false, true }) do
  for tree, asked in pairs(feeds) do
    if (tree == ARGV[asked.last - 1]) == is_default then
      batch = asked.batch
      attempt({ [batch] = true }, feed, unpack(ARGV, asked.first, asked.last))
    end
  end
end
if next(counted) then
  attempt(counted, write_epoch, epoch, commits, ARGV[3], heads)
end
for queue, numbers in pairs(takers) do
  for index, message in ipairs(attempt({}, pop, queue, #numbers) or {}) do
    if verdicts[numbers[index]] == COMMITTED then -- otherwise the message is dropped, and its timer sends it again
      verdicts[numbers[index]] = { message }
    end
  end
end
flush()
if not epoch then
  return { "", 0, 0, verdicts }
end
return { epoch.name, epoch.count, math.max(epoch.online, epoch.lately), verdicts }
