-- A start whose key is taken makes no run. Its listener hears how the key's run ends instead, at
-- once if it has ended. That run does not become a child, so it is not cancelled with the listener.
--
-- In the listener's roster, the id that the child would have had gives way to an `alias`: the id of
-- the key's run with a suffix, which tells one start from another and which no cancel can reach.
local family, outbox, runs, saving = use("family"), use("outbox"), use("runs"), use("saving")
local joining = {}

-- The keys of the run `id` are not declared, so this goes by the outbox.
function joining.ask(id, unborn_id, listener)
  listener.alias = listener.on_failed and id .. "." .. string.sub(unborn_id, 4)
  if listener.attached then
    local envelope = { child = unborn_id, attached = true, final = true, alias = listener.alias }
    outbox.add("send", listener.id, envelope)
  end
  if listener.alias then
    outbox.add("join", id, listener)
  end
end

local function tell_deleted(id, listener)
  local gone = { id = id, status = "cancelled", erased = true, more = { listeners = { listener } } }
  family.announce(gone, true)
  for _, effect in ipairs(gone.effects) do
    effect()
  end
end

function joining.join(id, listener)
  local run = saving.load(id)
  if not run then
    return tell_deleted(id, listener)
  end
  local listeners = run.more.listeners or {}
  run.more.listeners = { listener }
  if runs.has_ended(run) then
    family.announce(run, not runs.is_retryable(run))
  end
  listeners[#listeners + 1] = run.more.listeners and listener
  run.more.listeners = listeners[1] and listeners
  saving.save(run)
end

return joining
