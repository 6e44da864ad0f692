-- The fence around everything that an attempt of an action writes.
--
-- An attempt is {token, lane, entry, id, fencing_token, number, elapsed_us, quiet, branch}. A
-- `quiet` one's start is no event. A branch's start is not noted at all.
local leases, commits, timeline = use("leases"), use("commits"), use("timeline")
local attempts = {}

-- Returns the run if the attempt may write, or nil and "lease_lost" or "stale". In a chart, it
-- gives the attempt its `action`.
function attempts.open(attempt)
  if not leases.holds(attempt.token) then
    return nil, "lease_lost"
  end
  local run = commits.open(attempt.id)
  if run and run.fencing_token == attempt.fencing_token then
    run.attempted = true
    return run
  end
  attempt.action = run and use("runs").action(run, attempt.fencing_token)
  return attempt.action and run, "stale"
end

-- Note the attempt's start, once. A quick attempt does so only as it commits.
function attempts.begin(run, attempt)
  local action = attempt.action or run
  local more = action.more
  if attempt.branch then
    return
  elseif more.began ~= attempt.number or more.began_entry ~= attempt.entry then
    if more.began then
      timeline.note_of(run, action, { "interrupted", more.began, "its worker stopped" })
    end
    more.began, more.began_entry = attempt.number, attempt.entry
    local note = { "began", attempt.number, math.floor(attempt.elapsed_us / 1000) }
    timeline.note_of(run, action, note, attempt.quiet)
  end
end

-- End the attempt, with all that it has done to the run. Returns the reply.
function attempts.commit(run, attempt, effects)
  commits.make(run)
  use("claimed").finish(attempt.lane, attempt.entry)
  if effects then
    use("effects").commit(effects)
  end
  return { "committed" }
end

-- A chart's step that awaits a verdict came before this attempt's end, and may yet stop its action.
-- Returns a question, or "stale", as the reply if the attempt cannot go on to commit.
function attempts.settle_first(run, attempt, verdict)
  local question = use("chart_events").settle(run, "all", verdict)
  if not question and attempt.action.fencing_token == 0 then
    attempts.commit(run, attempt)
    return { "stale" }
  end
  return question
end

-- Make an operation that ends an attempt out of `finish(run, attempt, ...)`, which is called only
-- if the attempt may write. A stale one's entry is dropped.
function attempts.fenced(finish)
  return function(attempt, ...)
    local run, refusal = attempts.open(attempt)
    if run then
      return finish(run, attempt, ...)
    elseif refusal == "stale" then
      use("claimed").finish(attempt.lane, attempt.entry)
    end
    return { refusal }
  end
end

return attempts
