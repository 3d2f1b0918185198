-- Wake-ups that wait for room on a steps queue, and take turns. This is put before commit.lua. See `turns.py`.
--
-- They are the leaves of a tree, `/share/priority/lane`, which is kept in one sorted set in the order of its text.
-- A node's member for each child is `<node>\t<turn> <child>`, and is there only while that child has leaves. The child
-- with the lowest turn goes next, and its turn then grows by its stride: the two digits that its name begins with.

local WAITING = 1e15 -- added to a timer's time in its queue's `sent`, until its wake-up is on the queue
local NO_SHARE = "/01/04" -- as a plan of normal priority with no principal and no tenant
local MOST_TAKEN, MOST_HELD_BACK = 500, 8 -- in one feed, so that a commit stays short

local function first_two(tree, node)
  return unpack(redis.call("ZRANGE", tree, "[" .. node .. "\t", "(" .. node .. "\n", "BYLEX", "LIMIT", 0, 2))
end

local function split(member)
  local turn, child = string.match(member or "\t0 ", "^[^\t]*\t(%d+) (.*)$")
  return tonumber(turn), child
end

local function place(tree, node, turn, child)
  redis.call("ZADD", tree, 0, node .. string.format("\t%015d ", turn) .. child)
end

local function has_new_plans(lane)
  return string.find(lane, "/01new[^/]*$") ~= nil
end

local function add(tree, sent, lane, timer, message, now)
  redis.call("ZADD", sent, string.format("%d", WAITING + now), timer)
  local sibling = redis.call("ZRANGE", tree, "(" .. lane .. "\n", "[" .. lane .. "\t", "BYLEX", "REV", "LIMIT", 0, 1)[1]
  place(tree, lane, split(sibling) + 1, message .. "\n" .. timer)
  local node = lane
  while not sibling and node ~= "" do -- each node that was empty joins the end of its parent's round
    local parent, child = string.match(node, "^(.*)/(.*)$")
    sibling = first_two(tree, parent)
    place(tree, parent, split(sibling) + string.sub(child, 1, 2), child)
    node = parent
  end
end

-- Returns the next leaf, or nil for a new plan that may not start; its lane; and whether the node is now empty.
local function take(tree, node, depth, may_start)
  if depth == 0 and not may_start and has_new_plans(node) then
    return nil, node, false
  end
  local first, second = first_two(tree, node)
  local turn, child = split(first)
  local leaf, lane, is_used_up = child, node, true
  if depth > 0 then
    leaf, lane, is_used_up = take(tree, node .. "/" .. child, depth - 1, may_start)
  end
  if is_used_up or second then
    redis.call("ZREM", tree, first)
  end
  if second and not is_used_up then
    place(tree, node, turn + string.sub(child, 1, 2), child)
  end
  return leaf, lane, is_used_up and not second
end

local turns = {}

-- Put a wake-up on its queue if that is shorter than `room` and nobody waits, or else in its lane.
function turns.WAKE(now, tree, sent, queue, room, shares, plan_id, lane, timer, message)
  if redis.call("LLEN", queue) < tonumber(room) and redis.call("EXISTS", tree) == 0 then
    redis.call("ZADD", sent, string.match(message, '"planward_sent":(%d+)'), timer)
    redis.call("LPUSH", queue, message)
  else
    add(tree, sent, (redis.call("HGET", shares, plan_id) or NO_SHARE) .. "/" .. lane, timer, message, now)
  end
end

-- Fill a queue up to `room`. A named queue's new plans go on to the default queue's tree, whose workers accept plans.
function turns.FEED(now, tree, sent, queue, room, room_for_plans, default_tree, default_sent)
  local is_empty = redis.call("EXISTS", tree) == 0
  local length, held_back, stamp = is_empty or redis.call("LLEN", queue), 0, string.format("%d", now)
  for _ = 1, MOST_TAKEN do
    if is_empty or length >= tonumber(room) or held_back == MOST_HELD_BACK then
      return
    end
    local leaf, lane
    leaf, lane, is_empty = take(tree, "", 3, length < tonumber(room_for_plans))
    local message, timer = string.match(leaf or "", "^(.-)\n(.*)$")
    if not leaf then
      held_back = held_back + 1
    elseif redis.call("ZADD", sent, "XX", "LT", "CH", stamp, timer) == 1 then -- or its timer has moved since
      length = length + 1
      if tree ~= default_tree and has_new_plans(lane) then
        redis.call("ZREM", sent, timer)
        add(default_tree, default_sent, lane, timer, message, now)
      else
        redis.call("LPUSH", queue, (string.gsub(message, '"planward_sent":%d+', '"planward_sent":' .. stamp, 1)))
      end
    end
  end
end

