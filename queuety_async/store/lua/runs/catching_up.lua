-- Bring a run up to date: fire its overdue timers and try its queued envelopes, in order of time.
-- A chart settles before each. `commits.make` comes here only if a field says that there is cause.
--
-- If an envelope needs a verdict, the run is `blocked` and a task asks a worker for one. `judging`
-- is the `rev` that the task was made for: it may since have gone to wait for code that no worker
-- has, so a run that has changed gets a new one.
local batch, lifecycle, runs = use("batch"), use("lifecycle"), use("runs")
local timeline, transitions = use("timeline"), use("transitions")

local function fire(run)
  local timer = use("visit_timers").pop(run)
  local job_id = timer.job and run.id .. ".t" .. run.events or ""
  local note = { "timer", job_id }
  timeline.note(run, timer.source and { "in", timer.source, note } or note)
  if timer.job then
    use("filled_jobs").enqueue(run, timer.job, job_id, {})
  end
  if timer.targets then
    -- A moment that has passed is due again each time that its state is entered.
    run.fired = (run.fired or 0) + 1
    local envelope = { event = "timeout", payload = {}, timed = true }
    use("microsteps").take(run, envelope, { { transition = timer } })
    if timer.at and run.fired >= LIMITS.eventless_steps and not runs.has_ended(run) then
      lifecycle.refuse(run, use("microsteps").endless(timer.source))
    end
  elseif timer.target then
    local busy = run.status == "running"
    local remains = busy and not runs.row(run).generated and use("interruptions").remains(run, run)
    if busy then
      lifecycle.revoke_action(run, "timeout")
    end
    if timer.interrupt or (busy and not runs.row(run).generated) then
      lifecycle.cancel_children(run)
    end
    transitions.take(run, { event = "timeout", payload = {}, remains = remains }, timer.target)
  end
end

-- The first envelope that the run can deal with now, with the name of its `queue`.
local function next_envelope(run)
  local mailbox, wants = use("mailbox"), use("routing").wants
  local first, found = math.huge, nil
  for name, queue in pairs(mailbox.queues(run)) do
    if queue.first < first and (name == mailbox.UNROUTED or wants(run, name)) then
      first, found = queue.first, name
    end
  end
  if found then
    local envelope = mailbox.read(run, first)
    envelope.queue = found
    return envelope
  end
end

local function ask_a_worker(run)
  run.more.blocked = true
  if run.more.judging ~= run.rev and not run.has_judge then
    run.more.judging = run.rev
    local lane = runs.row(run).lane
    runs.on_save(run, function()
      use("tasks").push(lane, run.id .. "/v")
    end)
  end
end

-- Returns the candidate numbers if the envelope needs a verdict.
local function take_envelope(run, envelope, verdict)
  local mailbox = use("mailbox")
  -- Out of the mailbox first: if it ends the run, what is still in there is rejected.
  mailbox.unlink(run, envelope.queue, envelope)
  run.fired = nil
  local outcome, reason, detail = use("routing").route(run, envelope, verdict)
  if outcome == "question" then
    mailbox.link(run, envelope.queue, envelope)
    return reason
  elseif outcome == "queue" then
    mailbox.link(run, envelope.event, envelope)
  else
    mailbox.close(run, envelope, reason, detail)
  end
end

-- `seen` is the id of the run's last event as of the action's last look at the mailbox.
local function has_mail_to_collect(run)
  for event in pairs(runs.row(run).collects or {}) do
    local queue = use("mailbox").queues(run)[event]
    if queue and queue.last > (run.more.seen or 0) then
      return true
    end
  end
end

-- Returns the envelope that blocks the run and its candidate numbers, if there is one.
return function(run, verdict)
  local more = run.more
  if more.deadline and more.deadline <= batch.now and not runs.has_ended(run) then
    use("aborts").go(run, runs.row(run).on_deadline, "deadline")
  end
  local envelope, numbers
  more.blocked = nil
  while not (numbers or more.paused and not more.unsettled or runs.has_ended(run)) do
    envelope = more.mail and not more.unsettled and next_envelope(run)
    local due = more.timers and more.timers[1].due
    if more.unsettled then
      envelope, numbers = use("settling")(run, verdict)
    elseif due and due <= (envelope and envelope.at or batch.now) then
      fire(run)
    elseif envelope then
      numbers = take_envelope(run, envelope, verdict)
    else
      break
    end
  end
  if numbers then
    ask_a_worker(run)
    return envelope, numbers
  elseif more.mail and run.status == "waiting" and has_mail_to_collect(run) then
    lifecycle.start_action(run)
  end
end
