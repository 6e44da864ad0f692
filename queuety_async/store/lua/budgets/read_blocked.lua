-- Read a page of the wait queues that stand at budgets, or at the one `budget`.
--
-- Reply  {{budget, wait queue, its length}, ...} for up to `count` that follow the member `after`,
--        and the last member that was read
return function(budget, after, count)
  local from = after and "(" .. after or budget and "[" .. budget .. "\n" or "-"
  local to = budget and "(" .. budget .. "\v" or "+"
  local members = redis.call("ZRANGE", keys.turns, from, to, "BYLEX", "LIMIT", 0, count)
  local found = {}
  for position, member in ipairs(members) do
    local at, name = string.match(member, "^([^\n]*)\n[^\n]*\n(.*)$")
    local length = redis.call("ZLEXCOUNT", keys.lines, "[" .. name .. "\n", "(" .. name .. "\v")
    found[position] = { at, name, length }
  end
  return { found, members[#members] or "" }, true
end
