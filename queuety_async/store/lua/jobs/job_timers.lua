-- The timers of one job, which carry its `Terms`, since Lua cannot read its spec. "expiry"
-- stands until it starts. "kept" deletes an ended job that has more than its spec and state.
local job_timers = {}

function job_timers.member(kind, id, terms)
  local keep_ms = terms.keep_ms and string.format("%d", terms.keep_ms) or ""
  return table.concat({ kind, terms.lane, id, terms.order or "", keep_ms, terms.key or "" }, "\n")
end

-- The job's id and terms.
function job_timers.parse(subject)
  local lane, id, order, keep_ms, key = string.match(subject, "^(.-)\n(.-)\n(.-)\n(%d*)\n(.*)$")
  return id, {
    lane = lane, order = order ~= "" and order or nil, keep_ms = tonumber(keep_ms),
    key = key ~= "" and key or nil,
  }
end

return job_timers
