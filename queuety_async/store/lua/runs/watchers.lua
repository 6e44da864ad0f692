-- Processes that asked to hear of a run's next change. Each request is answered once.
--
-- A request is its client, `wanted` and expiry, packed one after another; a run's "watchers" are
-- its requests, end to end. `wanted` is a state, ANY change, only the END, or the next
-- time that the run comes to REST, which is to wait or to end.
local batch, runs = use("batch"), use("runs")
local watchers = { ANY = "", END = "\n", REST = "\r" }
-- Clients repeat their requests well within this time, so those of dead clients fall away.
local KEPT_MS = 120000
-- A larger state is left for the client to read: Redis drops subscribers that fall behind.
local LARGEST_PUSHED_STATE = 8192

-- An iterator. It gives the offset of the following request, and then the members of this one.
local function next_request(packed, offset)
  if offset >= 0 and packed ~= "" then
    return cmsgpack.unpack_limit(packed, 3, offset)
  end
end

local function keep(kept, client, wanted, expiry)
  if expiry > batch.real_now then
    kept[#kept + 1] = cmsgpack.pack(client, wanted, expiry)
  end
end

local function with_request(run, wanted)
  local kept = { cmsgpack.pack(batch.sender, wanted, batch.real_now + KEPT_MS) }
  for _, client, other, expiry in next_request, run.watchers or "", 0 do
    if client ~= batch.sender or other ~= wanted then
      keep(kept, client, other, expiry)
    end
  end
  return kept[2] and table.concat(kept) or kept[1]
end

function watchers.add(run, wanted)
  redis.call("HSET", run.key, "watchers", with_request(run, wanted))
end

-- For a run that is about to be changed. It holds only if that is saved.
function watchers.add_to_change(run, wanted)
  run.watchers = with_request(run, wanted)
  run.writes.watchers = run.watchers
end

-- Take out the requests that this save answers, and return their {client, wanted, ...}.
function watchers.take_answered(run)
  local kept, answered = {}, {}
  for _, client, wanted, expiry in next_request, run.watchers, 0 do
    -- When a chart has dealt with an event, only its timeline can tell.
    local is_any = wanted == watchers.ANY or wanted == watchers.REST and run.more.leaves
    if is_any or runs.has_ended(run) or (run.passed and run.passed[wanted]) then
      answered[#answered + 1] = client
      answered[#answered + 1] = wanted
    else
      keep(kept, client, wanted, expiry)
    end
  end
  if answered[1] then
    run.watchers = kept[1] and table.concat(kept) or ""
    run.writes.watchers = run.watchers
  end
  return answered
end

local function small_view(run)
  local documents = use("documents")
  local state = not runs.is_large(run) and documents.state(run)
  return state and documents.bytes(state) <= LARGEST_PUSHED_STATE and runs.view(run, state)
end

-- A request for a REST is told the event at which that was, or 0.
function watchers.tell(run, answered)
  local hints, view = use("hints"), nil
  for position = 1, #answered, 2 do
    local client, wanted = answered[position], answered[position + 1]
    if wanted == watchers.ANY or run.deleted then
      hints.client(client, { run.id })
    else
      if view == nil then
        view = small_view(run)
      end
      local events = wanted == watchers.REST and (run.passed and run.passed[wanted] or 0)
      hints.client(client, { run.id, wanted, events or run.events, view or nil })
    end
  end
end

return watchers
