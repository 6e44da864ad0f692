-- What an action that is being cut off leaves behind, for `ctx.interrupted`.
--
-- An `update=` reads it before the transition commits, while the attempt still runs. So that it
-- misses nothing, the attempt's writes wait meanwhile (`run.more.hushed`, in record_attempt.lua),
-- and a verdict counts only if the action's `progress` is as it was read.
local batch, runs, saving = use("batch"), use("runs"), use("saving")
local interruptions = {}
-- The longest that a sender who never comes back can hold up the attempt.
local HUSH_MS = 2000

local function once_of(action)
  return "once" .. (action.more.scope or "")
end

function interruptions.progress(run)
  local progress = tostring(run.more.chunks)
  for _, action in ipairs(runs.actions(run)) do
    progress = progress .. " " .. (run.more[once_of(action)] or 0)
  end
  return progress
end

-- What Python's `Remains` decodes. The chunks stay where they are, and it says where that is.
function interruptions.remains(run, action)
  local more, saved, once = action.more, {}, once_of(action)
  for _, field in ipairs(use("rosters").members(run, once)) do
    saved[#saved + 1] = string.sub(field, #once + 2)
    saved[#saved + 1] = runs.side_get(run, field)
  end
  -- A chart itself has no action.
  local visit = more.leaves and 0 or action.visit
  return wire.Remains{
    visit = visit, attempt = more.streamed or 0, chunks_before = more.streamed_from or 0,
    chunks_after = more.streamed and run.more.chunks or 0, saved = saved,
    progress = interruptions.progress(run),
  }
end

-- The run that a question is about is not saved, so this loads it afresh.
function interruptions.hush(id)
  local run = saving.load(id)
  run.more.hushed = batch.now + HUSH_MS
  saving.save(run)
end

return interruptions
