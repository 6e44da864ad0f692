-- Ties between runs. A run's `listeners` are told when it ends; a parent's side hash names
-- the attached children, which are cancelled with it.
--
-- A listener is {id, on_done, on_failed, attached}.
local data, outbox, runs = use("data"), use("outbox"), use("runs")
local family = {}

local function children(run)
  return run.more.children and cmsgpack.unpack(runs.side_get(run, "children")) or {}
end

local function set_children(run, ids)
  run.more.children = next(ids) and true
  runs.side_set(run, "children", next(ids) ~= nil and cmsgpack.pack(ids))
end

function family.attach(run, child_ids)
  local ids = children(run)
  for _, id in ipairs(child_ids) do
    ids[id] = true
  end
  set_children(run, ids)
end

function family.cancel_children(run)
  for id in pairs(children(run)) do
    runs.on_save(run, function()
      outbox.add("cancel", id, {})
    end)
  end
  set_children(run, {})
end

-- Whether the run still wants this ending: it does not if it cancelled the child itself.
function family.hear(run, letter)
  if not letter.attached then
    return true
  end
  local ids = children(run)
  local wanted = ids[letter.child]
  if wanted and letter.final then
    ids[letter.child] = nil
    set_children(run, ids)
  end
  return wanted
end

-- A run that can be retried ends more than once, and keeps its listeners until the last time.
function family.announce(run, final)
  local payload = {
    '"child_id"', '"' .. run.id .. '"',
    '"child_status"', '"' .. run.status .. '"',
    '"child_state"', (data.json(run, true)),
    '"child_error"', run.more.error or "null",
  }
  for _, listener in ipairs(run.more.listeners) do
    local event = listener[run.status == "completed" and "on_done" or "on_failed"]
    local letter = {
      event = event, payload = event and payload, carrier = listener.carrier,
      child = run.id, attached = listener.attached, final = final,
    }
    if event or listener.attached then
      runs.on_save(run, function()
        outbox.add("send", listener.id, letter)
      end)
    end
  end
  if final then
    run.more.listeners = nil
  end
end

return family
