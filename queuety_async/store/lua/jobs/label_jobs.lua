-- Read what filters go by, without sending the jobs' arguments and tracebacks.
--
-- Reply  a `Label` for each of the first `ids`, or false for an unknown one. It ends once much has
--        been read.
local job_states = use("job_states")
-- A name in JSON, at its longest.
local NAME_BYTES = 6 * LIMITS.name_length + 2

-- The JSON string that opens at the end of the first `mark`, or "".
local function string_after(text, mark)
  local _, opening = string.find(text, mark, 1, true)
  local plain = opening and string.match(text, '^"[^"\\]*"', opening)
  if plain then
    return plain
  end
  local rest = opening and string.sub(text, opening, opening + NAME_BYTES) or ""
  local closing = string.find(string.gsub(rest, "\\.", "__"), '"', 2, true)
  return string.sub(rest, 1, closing or 0)
end

-- A quote inside a string is escaped, so no message can pose as the key "class".
local function label(spec, state)
  return wire.Label{
    lane = state.lane, entry = state.entry, handler_json = string_after(spec, '\n["'),
    error_class_json = string_after(state.detail, '","class":"'),
  }
end

return function(ids)
  local labels, bytes = {}, 0
  for position, id in ipairs(ids) do
    local spec = redis.call("HGET", keys.jobs, id)
    local stored = redis.call("HGET", keys.job_states, id)
    labels[position] = spec and label(spec, job_states.parse(stored))
    bytes = bytes + #(spec or "") + #(stored or "")
    if bytes > LIMITS.reply_bytes then
      break
    end
  end
  return labels, true
end
