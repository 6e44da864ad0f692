-- Ties between runs. A run's `listeners` are told when it ends; a parent's side hash names
-- all the runs that it has started, and the attached children, which are cancelled with it.
--
-- A listener is {id, on_done, on_failed, attached, reserves, alias}; or {id, permit, index} if the
-- end is the outcome of a branch of that run (fans.lua). `permit` is a fencing token.
local outbox, rosters, runs = use("outbox"), use("rosters"), use("runs")
local family = {}

-- `run.more.reserved` counts, by event, the children that may yet send it.
local function reserve(run, events, change)
  local reserved = run.more.reserved or {}
  for event in pairs(events) do
    local count = (reserved[event] or 0) + change
    reserved[event] = count > 0 and count or nil
  end
  run.more.reserved = next(reserved) and reserved
end

-- How many runs this one has started, and a function from a place in that order to an id. Until it
-- starts one, a run of format 1 has only its attached children to go by.
function family.started(run)
  local count = runs.side_get(run, "started")
  local prefix = count and "started#" or "children#"
  return tonumber(count or run.more.children or 0), function(place)
    return runs.side_get(run, prefix .. place)
  end
end

local function note_started(run, id)
  local count, id_at = family.started(run)
  if not runs.side_get(run, "started") then
    for place = 1, count do
      runs.side_set(run, "started#" .. place, id_at(place))
    end
  end
  runs.side_set(run, "started#" .. count + 1, id)
  runs.side_set(run, "started", count + 1)
end

local function attach(run, id, owner)
  rosters.add(run, "children", id)
  if owner then
    runs.side_set(run, "owner:" .. id, owner)
  end
end

local function detach(run, id)
  rosters.remove(run, "children", id)
  if runs.side_get(run, "owner:" .. id) then
    runs.side_set(run, "owner:" .. id, false)
  end
end

-- Become the parent of the runs that an attempt's effects start. A chart's side hash has the
-- "owner:" of each attached child: the state of that `action`.
function family.adopt(run, effects, action)
  local newly_reserved = {}
  for _, effect in ipairs(effects) do
    local listener = effect[1] == "start" and effect[3].listener
    if listener then
      note_started(run, effect[2])
      effect[3].root = run.more.root or run.more.parent
    end
    if listener and listener.attached then
      attach(run, effect[2], action and action.state_name)
      run.unborn = run.unborn or {}
      run.unborn[effect[2]] = effects
    end
    if listener and listener.on_failed then
      listener.reserves = { [listener.on_failed] = true }
      listener.reserves[listener.on_done or listener.on_failed] = true
      reserve(run, listener.reserves, 1)
      for event in pairs(listener.reserves) do
        newly_reserved[event] = true
      end
    end
  end
  if run.more.mail and next(newly_reserved) then
    use("mailbox").reject_events(run, newly_reserved, "child_only")
  end
end

-- `heirs` has new owners by old one, which is "" for none. Without it, no child has an owner.
function family.change_owners(run, heirs)
  for _, id in ipairs(rosters.members(run, "children")) do
    local owner = runs.side_get(run, "owner:" .. id)
    runs.side_set(run, "owner:" .. id, heirs and (heirs[owner or ""] or owner) or false)
  end
end

local function cancel_child(run, id)
  detach(run, id)
  runs.on_save(run, function()
    -- A start of this very commit may go by the outbox, and must not be overtaken.
    if run.unborn and run.unborn[id] then
      table.insert(run.unborn[id], { "cancel", id, {} })
    else
      outbox.add("cancel", id, {})
    end
  end)
end

function family.cancel_children(run, is_left)
  for _, id in ipairs(rosters.members(run, "children")) do
    local owner = is_left and runs.side_get(run, "owner:" .. id)
    if not owner or is_left(owner) then
      cancel_child(run, id)
    end
  end
end

-- Whether the run still wants this ending: it does not if it cancelled the child itself.
function family.hear(run, envelope)
  if envelope.final and envelope.reserves then
    reserve(run, envelope.reserves, -1)
  end
  if not envelope.attached then
    return true
  end
  local wanted = rosters.find(run, "children", envelope.child)
  envelope.owner = runs.side_get(run, "owner:" .. envelope.child) or nil
  if wanted and envelope.final then
    detach(run, envelope.child)
    if envelope.alias then
      attach(run, envelope.alias, envelope.owner)
    end
  end
  return wanted
end

function family.state(run)
  return run.erased and "{}" or table.concat(use("documents").state(run, true))
end

-- Another run cannot read this one's pages (`kernel/runs/pages.py`), so it gets their values.
function family.whole(run, state)
  return not run.more.paged and state or string.gsub(state, '{"_paged":"(%x+)"}', function(name)
    local pages = {}
    repeat
      local page = runs.side_get(run, "page:" .. name .. ":" .. #pages)
      pages[#pages + 1] = page or nil
    until not page
    return pages[1] and table.concat(pages)
  end)
end

-- Tell a branch's listener how a run ended. `run` is nil if there is no run with that id.
function family.report(listener, id, run, state)
  local succeeded = run and run.status == "completed"
  local json = succeeded and family.whole(run, state)
  if not succeeded then
    local how = run and run.status or "does not exist"
    local why = run and run.more.error and ": " .. cjson.decode(run.more.error).message or ""
    local message = "the workflow " .. id .. (how == "cancelled" and " was " or " ") .. how .. why
    json = cjson.encode({ message = message, class = "WorkflowFailed", trace = "" })
  end
  local outcome = { index = listener.index, status = succeeded and "succeeded" or "failed" }
  outcome.json = json
  outbox.add("report", listener.id, { permit = listener.permit, outcome = outcome })
end

-- A run that can be retried ends more than once, and keeps its listeners until the last time.
function family.announce(run, final)
  local state, kept = family.state(run), {}
  local event_name = run.status == "completed" and "on_done" or "on_failed"
  for _, listener in ipairs(run.more.listeners) do
    state = listener[event_name] and family.whole(run, state) or state
  end
  local payload = {
    '"child_id"', '"' .. run.id .. '"',
    '"child_status"', '"' .. run.status .. '"',
    '"child_state"', state,
    '"child_error"', run.more.error or "null",
  }
  for _, listener in ipairs(run.more.listeners) do
    local event = listener[event_name]
    local envelope = {
      event = event, payload = event and payload, carrier = listener.carrier,
      child = listener.alias or run.id, attached = listener.attached, final = final,
      reserves = listener.reserves,
    }
    if listener.permit then
      runs.on_save(run, function()
        family.report(listener, run.id, run, state)
      end)
    elseif event or listener.attached or listener.reserves then
      kept[#kept + 1] = listener
      runs.on_save(run, function()
        outbox.add("send", listener.id, envelope)
      end)
    end
  end
  run.more.listeners = not final and kept[1] and kept or nil
end

return family
