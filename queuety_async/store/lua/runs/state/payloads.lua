-- Put an envelope's payload into the state, as far as its transition says.
--
-- A merge that meets other text under an owned key is `contested`. Whether that is another value
-- only Python can say (`model/merging.py`).
local data = use("data")
local payloads = {}
local UNDERSCORE = string.byte("_")
-- The check of a merge and the merge itself read the same fields.
local checked_for, checked

-- The fields that the transition merges. A child's ending is merged whole.
local function merged_part(envelope, transition)
  local payload, only, fields = envelope.payload, not envelope.child and transition.only, {}
  for position = 1, transition.append_to and 0 or #payload, 2 do
    local key = payload[position]
    if only and only[key] or not only and string.byte(key, 2) ~= UNDERSCORE then
      fields[#fields + 1] = key
      fields[#fields + 1] = payload[position + 1]
    end
  end
  return fields
end

payloads.merged_part = merged_part

-- Returns the contested keys, or nil if there are none.
function payloads.contested(run, envelope, transition)
  if envelope.child or transition.schema then
    return nil
  end
  local contested, overwrite = nil, transition.overwrite or {}
  local owned = data.owned(run, merged_part(envelope, transition))
  checked_for, checked = envelope, { transition, owned }
  for key, is_same in pairs(checked[2] or {}) do
    if not (is_same or overwrite[key]) then
      contested = contested or {}
      contested[#contested + 1] = key
    end
  end
  return contested
end

-- Returns how it was done (see `Transitioned` in `model/notes.py`), or nil, what is wrong, and the
-- reason if that is not an invalid payload.
function payloads.absorb(run, envelope, transition)
  local list, fields = transition.append_to, merged_part(envelope, transition)
  local problem = use("runs").is_large(run)
    and use("excess")(run, { fields, list and envelope.payload or {}, {} })
  if problem then
    return nil, problem
  elseif list and not data.can_append(run, list) then
    return nil, "it is appended to " .. list .. ", which is not a list"
  elseif list then
    local documents = use("documents")
    local item = documents.object(documents.whole_payload(run, envelope.payload))
    data.append(run, list, "[" .. table.concat(item) .. "]")
    return list
  end
  local indexed_keys = not envelope.child and use("runs").row(run).index_by
  if indexed_keys then
    local detail, reason = use("key_index").refusal(run, indexed_keys, transition, fields)
    if detail then
      return nil, detail, reason
    end
  end
  if #fields == 0 then
    return ""
  elseif checked_for == envelope and checked[1] == transition then
    data.merge(run, fields, checked[2])
  else
    data.merge(run, fields, data.owned(run, fields))
  end
  local names = transition.only and not envelope.child and {} or nil
  for position = 1, names and #fields or 0, 2 do
    names[#names + 1] = fields[position]
  end
  return "merge", names
end

return payloads
