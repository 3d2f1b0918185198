-- Wake-ups that wait for room on a steps queue, and take turns. Part of the commit script. See `turns.py`.
--
-- They are the leaves of a tree, `/share/priority/lane`, which is kept in one sorted set in the order of its text.
-- A node's member for each child is `<node>\t<turn> <child>`, and is there only while that child has leaves. The child
-- with the lowest turn goes next, and its turn then grows by its stride: the two digits that its name begins with.
-- A lane's members begin with `~`, so that the short ones above them can be read together.

local SENT, WAITING, BAND = 1e14, 2e14, 1e14 -- as in bands.py
local NO_SHARE = "/01/04" -- as a plan of normal priority with no principal and no tenant
local MOST_TAKEN, MOST_HELD_BACK = 500, 8 -- in one feed, so that a commit stays short
local SMALL_TREE, PAGE = 48, 4 -- members that are read at once: of all the nodes above the lanes, and of one node

local trees, leaves_added = {}, 0

local function parse(member)
  local node, turn, child = string.match(member, "^([^\t]*)\t(%d+) (.*)$")
  return { turn = tonumber(turn), child = child, member = member }, node
end

-- What this script knows of a tree. `nodes` has the first children of each node that it has read, in their order.
local function tree_at(key)
  if not trees[key] then
    local members = redis.call("ZRANGE", key, "-", "(~", "BYLEX", "LIMIT", 0, SMALL_TREE)
    local tree = { key = key, nodes = {}, is_small = #members < SMALL_TREE, lanes = {} }
    for _, member in ipairs(tree.is_small and members or {}) do
      local entry, node = parse(member)
      tree.nodes[node] = tree.nodes[node] or { is_all = true }
      table.insert(tree.nodes[node], entry)
      tree.lanes["~" .. node .. "/" .. entry.child] = true
    end
    trees[key] = tree
  end
  return trees[key]
end

-- At least the first two, if it has so many.
local function children_of(tree, node)
  local children = tree.nodes[node]
  if children and (children.is_all or children[2]) then
    return children
  end
  if children then
    flush_set(tree.key)
  end
  children = { is_all = true }
  if not tree.is_small or tree.lanes[node] then
    local members = redis.call("ZRANGE", tree.key, "[" .. node .. "\t", "(" .. node .. "\n", "BYLEX", "LIMIT", 0, PAGE)
    for index, member in ipairs(members) do
      children[index] = parse(member)
    end
    children.is_all = #members < PAGE
  end
  tree.nodes[node] = children
  return children
end

-- A change that undoes one which is not written yet cancels it.
local function change(tree, member, score)
  local scores = scores_in(tree.key)
  if scores[member] == nil then
    scores[member] = score
  else
    scores[member] = nil
  end
end

local function place(tree, node, turn, child)
  local children, member = tree.nodes[node], node .. string.format("\t%016d ", turn) .. child
  local at = #children
  while at > 0 and (children[at].turn > turn or children[at].turn == turn and children[at].child > child) do
    at = at - 1
  end
  if children.is_all or at < #children then -- or it may come after one that was not read
    table.insert(children, at + 1, { turn = turn, child = child, member = member })
  end
  change(tree, member, "0")
end

local function has_new_plans(lane)
  return string.find(lane, "/01new[^/]*$") ~= nil
end

local function add(tree, timers, lane, timer, message)
  local sibling = children_of(tree, "~" .. lane)[1]
  scores_in(timers)[timer], leaves_added = whole(WAITING + now), leaves_added + 1
  place(tree, "~" .. lane, micros + leaves_added, message .. "\n" .. timer)
  local node = lane
  while not sibling and node ~= "" do -- each node that was empty joins the end of its parent's round
    local parent, child = string.match(node, "^(.*)/(.*)$")
    sibling = children_of(tree, parent)[1]
    place(tree, parent, (sibling and sibling.turn or 0) + string.sub(child, 1, 2), child)
    node = parent
  end
end

-- Returns the next leaf, or nil for a new plan that may not start; its lane; and whether the node is now empty.
local function take(tree, node, depth, may_start)
  if depth == 0 and not may_start and has_new_plans(node) then
    return nil, node, false
  end
  local children = children_of(tree, depth == 0 and "~" .. node or node)
  local first, second = children[1], children[2]
  local leaf, lane, is_used_up = first.child, node, true
  if depth > 0 then
    leaf, lane, is_used_up = take(tree, node .. "/" .. first.child, depth - 1, may_start)
  end
  if is_used_up or second then
    change(tree, table.remove(children, 1).member, false)
  end
  if second and not is_used_up then
    place(tree, node, first.turn + string.sub(first.child, 1, 2), first.child)
  end
  return leaf, lane, is_used_up and not second
end

local function is_empty(tree)
  return not children_of(tree, "")[1]
end

-- Put a wake-up on its queue if that is shorter than `room` and nobody waits, or else in its lane.
local function wake(tree_key, timers, queue, room, shares, plan_id, share, lane, timer, message)
  local tree = tree_at(tree_key)
  if room ~= "0" and is_empty(tree) and length_of(queue) < tonumber(room) then
    scores_in(timers)[timer] = whole(SENT + string.match(message, '"planward_sent":(%d+)'))
    push(queue, message)
  else
    share = share ~= "" and share or redis.call("HGET", shares, plan_id) or NO_SHARE
    add(tree, timers, share .. "/" .. lane, timer, message)
  end
end

-- Fill a queue up to `room`. A named queue's new plans go on to the default queue's tree, whose workers accept plans.
local function feed(tree_key, timers, queue, room, room_for_plans, default_tree, default_timers)
  local tree = tree_at(tree_key)
  if is_empty(tree) then
    return
  end
  local length, tries, held_back, scores = length_of(queue), 0, 0, scores_in(timers)
  repeat
    local taken, names = {}, {}
    while length + #taken < tonumber(room) and tries < MOST_TAKEN and held_back < MOST_HELD_BACK and not is_empty(tree) do
      local leaf, lane = take(tree, "", 3, length + #taken < tonumber(room_for_plans))
      if leaf then
        local split = string.find(leaf, "\n", 1, true)
        names[#names + 1] = string.sub(leaf, split + 1)
        taken[#names] = { lane = lane, message = string.sub(leaf, 1, split - 1) }
      end
      tries, held_back = tries + 1, held_back + (leaf and 0 or 1)
    end
    local stored
    for index, timer in ipairs(names) do
      local one, score = taken[index], scores[timer]
      if score == nil then
        stored = stored or redis.call("ZMSCORE", timers, unpack(names))
        score = stored[index]
      end
      score = tonumber(score) or 0
      if score >= WAITING and score < WAITING + BAND then -- or its timer has moved since
        length = length + 1
        if tree_key ~= default_tree and has_new_plans(one.lane) then
          scores[timer] = false
          add(tree_at(default_tree), default_timers, one.lane, timer, one.message)
        else
          scores[timer] = whole(SENT + now)
          push(queue, (string.gsub(one.message, '"planward_sent":%d+', '"planward_sent":' .. whole(now), 1)))
        end
      end
    end
  until #taken == 0
end

