-- Drop a run's old history, for `keep_history`. Records, events and chunks keep their numbers.
--
-- Replay needs a snapshot to start from, and only the present state is at hand. So each turn takes
-- one and marks the `cut` there, and the next turn drops all that came before it.
local batch, chunks, runs = use("batch"), use("chunks"), use("runs")
local timeline = use("timeline")

return function(run)
  -- A workflow reads the outcomes of its branches from its history, until it has joined them.
  local has_branches = use("data").stored(run, '"_fan"')
  local more, history_ms = run.more, not has_branches and runs.row(run).history_ms
  local cut = history_ms and more.cut
  more.prune_at, more.cut = nil, nil
  if cut then
    local place = cut.records - timeline.dropped(run).records
    redis.call("LTRIM", batch.prefix .. NAMES.timeline .. run.id, place, -1)
    redis.call("LTRIM", batch.prefix .. NAMES.chunks .. run.id, cut.packs, -1)
    more.dropped = { records = cut.records, events = cut.events, chunks = cut.chunks }
  end
  if history_ms and run.events > timeline.dropped(run).events then
    more.prune_at = batch.now + history_ms
    more.cut = {
      records = run.records, events = run.events,
      chunks = more.chunks or 0, packs = chunks.close(run),
    }
    timeline.write_snapshot(run)
  end
  use("saving").save(run)
end
