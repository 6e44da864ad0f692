-- Write something while an attempt runs: its start, and at most one of a chunk, a
-- result that `once` remembers for this visit, or an artifact.
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
--        {"held"}  an interrupt is being worked out (interruptions.lua); nothing written, ask again
local attempts, runs = use("attempts"), use("runs")
local kinds = { start = function() end }

function kinds.chunk(run, attempt, content, kind)
  local more = (attempt.action or run).more
  if not attempt.branch and more.streamed ~= attempt.number then
    more.streamed_from = run.more.chunks
  end
  use("chunks").add(run, attempt, kind and { kind, content } or content)
  more.streamed = not attempt.branch and attempt.number or nil
end

function kinds.once(run, attempt, json, field)
  -- There can be very many branches, so each names its own fields as it ends.
  if not attempt.branch then
    use("rosters").add(run, string.match(field, "^[^:]*"), field)
  end
  runs.side_set(run, field, json)
end

function kinds.artifact(run, attempt, json, key, description)
  use("artifacts").put(run, key, description, json, attempt.action)
end

return function(attempt, kind, ...)
  local run, refusal = attempts.open(attempt)
  if not run then
    return { refusal }
  elseif run.more.hushed and run.more.hushed > use("batch").now and kind ~= "start" then
    return { "held" }
  end
  attempts.begin(run, attempt)
  kinds[kind](run, attempt, ...)
  use("saving").save(run)
  return { "committed" }
end
