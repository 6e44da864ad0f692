-- Processes that asked to hear of a run's next change. Each request is answered once.
--
-- A request is {client, wanted, expiry}. `wanted` is a state, ANY change, or only the END.
local batch = use("batch")
local watchers = { ANY = "", END = "\n" }
-- Clients repeat their requests well within this time, so those of dead clients fall away.
local KEPT_MS = 120000
-- A larger state is left for the client to read: Redis drops subscribers that fall behind.
local LARGEST_PUSHED_STATE = 8192

local function requests(run)
  return run.watchers and run.watchers ~= "" and cmsgpack.unpack(run.watchers) or {}
end

function watchers.add(run, wanted)
  local kept = { { batch.sender, wanted, batch.real_now + KEPT_MS } }
  for _, request in ipairs(requests(run)) do
    if request[3] > batch.real_now and (request[1] ~= batch.sender or request[2] ~= wanted) then
      kept[#kept + 1] = request
    end
  end
  redis.call("HSET", run.key, "watchers", cmsgpack.pack(kept))
end

-- Take out the requests that this save answers. `runs` is lib/runs, which calls this.
function watchers.take_answered(run, runs)
  local kept, answered = {}, {}
  for _, request in ipairs(requests(run)) do
    local wanted = request[2]
    if wanted == watchers.ANY or runs.has_ended(run) or (run.passed and run.passed[wanted]) then
      answered[#answered + 1] = request
    elseif request[3] > batch.real_now then
      kept[#kept + 1] = request
    end
  end
  if answered[1] then
    run.watchers = kept[1] and cmsgpack.pack(kept) or ""
    run.writes.watchers = run.watchers
  end
  return answered
end

local function small_view(run, runs)
  local documents = use("documents")
  local state = not runs.is_large(run) and documents.state(run)
  return state and documents.bytes(state) <= LARGEST_PUSHED_STATE and runs.view(run, state)
end

function watchers.tell(run, runs, answered)
  local hints, view = use("hints"), nil
  for _, request in ipairs(answered) do
    local client, wanted = request[1], request[2]
    if wanted == watchers.ANY or run.deleted then
      hints.client(client, { run.id })
    else
      if view == nil then
        view = small_view(run, runs)
      end
      hints.client(client, { run.id, wanted, run.events, view or nil })
    end
  end
end

return watchers
