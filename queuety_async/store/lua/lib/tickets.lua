-- Give waiting tasks their turn at the budgets.
--
-- A waiting task has a ticket: {ref, needs, line, order}. When its turn comes, the ticket turns
-- into a reservation and the task is woken; it takes the reservation when a worker claims it.
local batch, budgets, lines = use("batch"), use("budgets"), use("lines")
local tickets = {}
-- A woken task that no worker claims must not keep capacity from others. It asks again later.
local RESERVED_MS = 5000
local steps_left = 500
local to_serve, listed = {}, {}

function tickets.get(ref)
  local stored = redis.call("HGET", keys.tickets, ref)
  return stored and cmsgpack.unpack(stored) or nil
end

local function save(ticket)
  redis.call("HSET", keys.tickets, ticket.ref, cmsgpack.pack(ticket))
end

-- Look at this budget's lines before the batch ends.
function tickets.serve(budget_name)
  if not listed[budget_name] then
    listed[budget_name] = true
    to_serve[#to_serve + 1] = budget_name
  end
end

function tickets.serve_all(needs)
  for _, need in ipairs(needs) do
    tickets.serve(need[1])
  end
end

-- The budget at which these needs must wait, if any. A budget that is short of room comes
-- before one that merely has other lines ahead. `line` is the asker's own, if it has one.
function tickets.blocker(needs, line, entitled)
  local contested
  for _, need in ipairs(needs) do
    if budgets.obstacle(need) then
      return need[1]
    elseif not (entitled or contested) and budgets.get(need[1]).used.lines > 0 then
      local first = line and lines.first_at(need[1])
      contested = not (first and first.name == line.name) and need[1]
    end
  end
  return contested
end

function tickets.enlist(ticket, budget_name)
  save(ticket)
  lines.join(ticket)
  local line = lines.get(ticket.line)
  if not line then
    lines.queue_at(ticket.line, budget_name)
  end
  tickets.serve(line and line.at[1] or budget_name)
end

-- Give up a task's place or reservation. Returns whether it had a reservation.
function tickets.forget(ref, ticket)
  ticket = ticket or tickets.get(ref)
  if not ticket then
    return false
  end
  redis.call("HDEL", keys.tickets, ref)
  if ticket.reserved then
    budgets.occupy(ticket.needs, -1, true)
    use("timers").cancel("reservation\n" .. ref)
  else
    lines.quit(ticket)
  end
  tickets.serve_all(ticket.needs)
  return ticket.reserved
end

local function wake(ref)
  local outbox = use("outbox")
  if outbox.shard_of(ref) == batch.shard then
    use("tasks").wake(ref)
  else
    outbox.add("wake", ref, {})
  end
end

local function grant(ticket)
  lines.quit(ticket)
  ticket.reserved = true
  save(ticket)
  budgets.occupy(ticket.needs, 1, true)
  use("timers").set("reservation\n" .. ticket.ref, batch.now + RESERVED_MS)
  wake(ticket.ref)
end

local function never_fits(needs)
  for _, need in ipairs(needs) do
    if budgets.never_fits(need) then
      return true
    end
  end
end

local function step_aside(line)
  lines.leave(line)
  for _, name in ipairs(line.at) do
    tickets.serve(name)
  end
end

-- Deal with the first line at a budget. Returns whether to go on to the next.
local function step(budget, line)
  local ref = lines.head(line)
  if not ref then
    step_aside(line)
    return true
  end
  local ticket = tickets.get(ref)
  if never_fits(ticket.needs) then
    -- The limit was lowered. The task fails, with the reason, when it asks again.
    tickets.forget(ref, ticket)
    wake(ref)
    return true
  end
  for _, need in ipairs(ticket.needs) do
    if need[1] == budget.name then
      local obstacle, due = budgets.obstacle(need)
      if obstacle then
        budget.due = due
        return false
      end
    end
  end
  local blocker = tickets.blocker(ticket.needs, line)
  if not blocker then
    grant(ticket)
    step_aside(line)
    budget.used.turn = math.max(budget.used.turn, line.turn or 0)
    if lines.head(line) then
      lines.queue_at(line.name, budget.name)
    end
    return true
  elseif #line.at == 1 then
    lines.move(line, blocker, ticket.needs)
    tickets.serve(blocker)
    return true
  end
  -- It stands at all its budgets, and the one that is short will serve it in time.
  for _, need in ipairs(ticket.needs) do
    local _, due = budgets.obstacle(need)
    budget.due = due or budget.due
  end
  return false
end

batch.on_close(batch.DECIDE, function()
  for _, name in ipairs(to_serve) do
    local budget = budgets.get(name)
    while budget.used.lines > 0 do
      budget.changed, steps_left = true, steps_left - 1
      if steps_left < 0 then
        budget.due = batch.now
        break
      elseif not step(budget, lines.first_at(name)) then
        break
      end
    end
    listed[name] = nil
  end
end)

return tickets
