-- Give waiting tasks their turn at the budgets.
--
-- A waiting task has a ticket: {ref, needs, line, order}. When its turn comes, the ticket turns
-- into a reservation and the task is woken; it takes the reservation when a worker claims it.
--
-- A reservation that no worker takes lapses, so that it keeps no capacity from others. Its line
-- then rests until the task is claimed, since the tasks behind it would find no worker either.
local batch, budgets, lines = use("batch"), use("budgets"), use("lines")
local tickets = {}
local RESERVED_MS, LAPSED_MS, MOST_OVERTAKEN = 5000, 300000, 16
local steps_left = 500
local to_serve, listed = {}, {}

function tickets.get(ref)
  local stored = redis.call("HGET", keys.tickets, ref)
  return stored and cmsgpack.unpack(stored) or nil
end

local function save(list)
  local writes = {}
  for position, ticket in ipairs(list) do
    writes[2 * position - 1], writes[2 * position] = ticket.ref, cmsgpack.pack(ticket)
  end
  use("many").write("HSET", keys.tickets, writes)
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

local function set_aside(aside, line, budget_name)
  aside.running, aside.cost = aside.running + 1, aside.cost + line.costs[budget_name]
end

-- Whether other lines come first at a need's budget, and the time at which that may pass.
local function must_yield(need, own_line, is_head)
  local aside = { running = 0, cost = 0 }
  for skipped = 0, budgets.get(need[1]).used.lines - 1 do
    local line = lines.at(need[1], skipped)
    if line.name == own_line and is_head then
      break
    elseif line.name == own_line or not line.costs or skipped == MOST_OVERTAKEN then
      return true
    end
    set_aside(aside, line, need[1])
  end
  return budgets.obstacle(need, aside)
end

-- The first budget that is short of room for these needs, and the time at which that may pass.
function tickets.shortage(needs)
  for _, need in ipairs(needs) do
    local obstacle, due = budgets.obstacle(need)
    if obstacle then
      return need[1], due
    end
  end
end

-- Likewise, or else the first budget at which they must wait for their turn.
function tickets.blocker(needs, own_line, is_head)
  local short, due = tickets.shortage(needs)
  if short then
    return short, due
  end
  for _, need in ipairs(needs) do
    if budgets.get(need[1]).used.lines > 0 then
      local yields, until_time = must_yield(need, own_line, is_head)
      if yields then
        return need[1], until_time
      end
    end
  end
end

-- Put tickets of one line in it. If it stands nowhere, it goes to the given budget.
function tickets.enlist(list, budget_name)
  save(list)
  lines.join(list)
  local line = lines.get(list[1].line)
  if not line then
    lines.queue_at(list[1].line, budget_name)
  end
  tickets.serve(line and line.at[1] or budget_name)
end

-- Give up a task's place or reservation. Returns whether its turn had come.
function tickets.forget(ref, ticket)
  ticket = ticket or tickets.get(ref)
  if not ticket then
    return false
  end
  redis.call("HDEL", keys.tickets, ref)
  if ticket.reserved then
    budgets.occupy(ticket.needs, -1, true)
  else
    lines.quit(ticket)
  end
  if ticket.lapsed and not lines.get(ticket.line) then
    lines.queue_at(ticket.line, ticket.needs[1][1])
  end
  local had_turn = ticket.reserved or ticket.lapsed
  if had_turn then
    use("timers").cancel("reservation\n" .. ref)
  end
  tickets.serve_all(ticket.needs)
  return had_turn
end

-- Forget a ticket whose turn has come. That strands no task, since each such task has been woken.
function tickets.pass_over(ref)
  local ticket = tickets.get(ref)
  if ticket and (ticket.reserved or ticket.lapsed) then
    tickets.forget(ref, ticket)
  end
end

local function lapse(ticket)
  budgets.occupy(ticket.needs, -1, true)
  ticket.reserved, ticket.lapsed = nil, true
  save({ ticket })
  lines.join({ ticket })
  use("timers").set("reservation\n" .. ticket.ref, batch.now + LAPSED_MS)
  tickets.serve_all(ticket.needs)
end

-- A lapsed ticket is forgotten in the end, so that a lost task cannot stop its line for good.
function tickets.expire(ref)
  local ticket = tickets.get(ref)
  if ticket and ticket.reserved then
    lapse(ticket)
  else
    tickets.forget(ref, ticket)
  end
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
  save({ ticket })
  budgets.occupy(ticket.needs, 1, true)
  use("timers").set("reservation\n" .. ticket.ref, batch.now + RESERVED_MS)
  wake(ticket.ref)
  if redis.call("HEXISTS", keys.queues, "paused\n" .. use("lanes").queue(ticket.line)) == 1 then
    lapse(ticket)
  end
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

local function look_again(budget, due)
  budget.due = due and math.min(due, budget.due or due) or budget.due
end

-- Deal with the first line at a budget that is not set aside. Returns whether to go on.
local function step(budget, aside)
  local line = lines.at(budget.name, aside.running)
  local ref = lines.head(line.name)
  local ticket = ref and tickets.get(ref)
  if not ticket or ticket.lapsed then
    step_aside(line)
    return true
  elseif line.head and line.head ~= ref then
    step_aside(line)
    lines.queue_at(line.name, budget.name)
    return true
  elseif never_fits(ticket.needs) then
    -- The limit was lowered. The task fails, with the reason, when it asks again.
    tickets.forget(ref, ticket)
    wake(ref)
    return true
  end
  for _, need in ipairs(ticket.needs) do
    if need[1] == budget.name then
      local obstacle, due = budgets.obstacle(need, aside)
      if obstacle then
        look_again(budget, due)
        return false
      end
    end
  end
  local blocker, due = tickets.blocker(ticket.needs, line.name, true)
  if not blocker then
    grant(ticket)
    step_aside(line)
    budget.used.turn = math.max(budget.used.turn, line.turn or 0)
    if lines.head(line.name) then
      lines.queue_at(line.name, budget.name)
    end
  elseif line.costs then
    look_again(budget, due)
    set_aside(aside, line, budget.name)
  else
    lines.move(line, blocker, ticket)
    tickets.serve(blocker)
  end
  return aside.running <= MOST_OVERTAKEN
end

function tickets.flush()
  for _, name in ipairs(to_serve) do
    local budget, aside = budgets.get(name), { running = 0, cost = 0 }
    while budget.used.lines > aside.running do
      budget.changed, steps_left = true, steps_left - 1
      if steps_left < 0 then
        budget.due = batch.now
        break
      elseif not step(budget, aside) then
        break
      end
    end
    listed[name] = nil
  end
end

return tickets
