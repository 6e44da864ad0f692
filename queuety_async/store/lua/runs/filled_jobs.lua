-- Jobs that a definition names, whose arguments are filled by name from the run.
--
-- A job is {lane, arguments, takes_id, before, after}: the quoted names of its parameters, whether
-- `machine_id` is one too, and its spec around the arguments.
local documents, runs = use("documents"), use("runs")
local filled_jobs = {}

-- Enqueue it if the run is saved. `facts` is JSON by quoted name, and goes before the state.
function filled_jobs.enqueue(run, job, id, facts)
  local run_id = '"' .. run.id .. '"'
  local fields = job.takes_id and { '"machine_id"', run_id } or {}
  for _, key in ipairs(job.arguments) do
    local json = facts[key] or documents.value(run, key) or key == '"run_id"' and run_id
    if json then
      fields[#fields + 1] = key
      fields[#fields + 1] = run.more.paged and use("family").whole(run, json) or json
    end
  end
  local spec = job.before .. table.concat(documents.object(fields)) .. job.after
  runs.on_save(run, function()
    use("jobs").add(id, { lane = job.lane, spec = spec })
  end)
end

-- For a chart's transition or cancellation that is about to be noted. Returns the job's id.
function filled_jobs.on_the_way(run, job)
  run.filled = (run.filled or 0) + 1
  -- The clean-up that erasing sets off must outlive it, as the jobs of an ending do.
  local id = run.id .. (run.erased and ".et" or ".t") .. run.events .. "." .. run.filled
  filled_jobs.enqueue(run, job, id, {})
  return id
end

-- For a run whose last event is its ending. belongings.lua knows these jobs by their ids.
function filled_jobs.tell_ending(run, jobs)
  local facts = {
    ['"run_id"'] = '"' .. run.id .. '"',
    ['"status"'] = '"' .. run.status .. '"',
    ['"error"'] = run.more.error or "null",
  }
  for number, job in ipairs(jobs) do
    filled_jobs.enqueue(run, job, run.id .. ".e" .. run.events .. "." .. number, facts)
  end
end

return filled_jobs
