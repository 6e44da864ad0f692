-- The lines in which tasks wait for budgets.
--
-- Tasks with the same budgets and lane share a line, in order of their first entry. A line
-- stands at the one budget that stopped its head, so it delays nobody at the others. The lines
-- at a budget take turns, higher priorities more often.
--
-- A head that budgets keep passing back and forth comes to insist: its line stands first at all
-- of them, behind those that insisted earlier. Others may then use only what it does not need.
local budgets, stamps = use("budgets"), use("stamps")
local lines = {}
local STRIDE = { [0] = 512, [1] = 64, [2] = 8, [3] = 1 }
local MOST_MOVES = 3

local function member_after(key, prefix, skipped)
  local found = redis.call(
    "ZRANGE", key, "[" .. prefix .. "\n", "(" .. prefix .. "\v", "BYLEX", "LIMIT", skipped, 1
  )[1]
  return found and string.match(found, "\n([^\n]*)$")
end

function lines.name(needs, lane)
  local parts = { lane }
  for _, need in ipairs(needs) do
    parts[#parts + 1] = need[1]
  end
  return table.concat(parts, "\t")
end

-- Returns {name, at, turn, rank, moves}, or nil if the line stands nowhere. One that insists
-- also has `head`, and its `costs` by budget.
function lines.get(name)
  local stored = redis.call("HGET", keys.line_places, name)
  return stored and cmsgpack.unpack(stored) or nil
end

function lines.at(budget_name, skipped)
  return lines.get(member_after(keys.turns, budget_name, skipped))
end

function lines.head(name)
  return member_after(keys.lines, name, 0)
end

local function turn_member(line, budget_name)
  return budget_name .. "\n" .. line.rank .. "\n" .. line.name
end

function lines.leave(line)
  for _, name in ipairs(line.at) do
    redis.call("ZREM", keys.turns, turn_member(line, name))
    local used = budgets.change(name).used
    used.lines = used.lines - 1
  end
  redis.call("HDEL", keys.line_places, line.name)
end

local function stand(line)
  for _, name in ipairs(line.at) do
    redis.call("ZADD", keys.turns, 0, turn_member(line, name))
    local used = budgets.change(name).used
    used.lines = used.lines + 1
  end
  redis.call("HSET", keys.line_places, line.name, cmsgpack.pack(line))
end

-- Put a line that stands nowhere at the back of one budget's round.
function lines.queue_at(name, budget_name, moves)
  local turn = budgets.get(budget_name).used.turn + STRIDE[tonumber(string.sub(name, 1, 1))]
  local rank = string.format("1%016d", turn) .. stamps.next()
  stand({ name = name, at = { budget_name }, turn = turn, rank = rank, moves = moves or 0 })
end

function lines.move(line, budget_name, head)
  lines.leave(line)
  if line.moves < MOST_MOVES then
    return lines.queue_at(line.name, budget_name, line.moves + 1)
  end
  local at, costs = {}, {}
  for position, need in ipairs(head.needs) do
    at[position], costs[need[1]] = need[1], need[2]
  end
  stand({ name = line.name, at = at, rank = "0" .. stamps.next(), head = head.ref, costs = costs })
end

local function member(ticket)
  return ticket.line .. "\n" .. ticket.order .. "\n" .. ticket.ref
end

local function count_waiting(ticket, change)
  for _, need in ipairs(ticket.needs) do
    local used = budgets.change(need[1]).used
    used.waiting = used.waiting + change
  end
end

-- The tickets are all of one line.
function lines.join(tickets)
  local members = {}
  for position, ticket in ipairs(tickets) do
    members[2 * position - 1], members[2 * position] = "0", member(ticket)
  end
  use("many").write("ZADD", keys.lines, members)
  count_waiting(tickets[1], #tickets)
end

function lines.quit(ticket)
  redis.call("ZREM", keys.lines, member(ticket))
  count_waiting(ticket, -1)
end

return lines
