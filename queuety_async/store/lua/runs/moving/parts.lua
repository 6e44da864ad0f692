-- A run's own keys, by the numbers that a bundle has for them. The first HASHES are hashes, and the
-- others lists.
local batch = use("batch")
local parts = { NAMES.run, NAMES.side, NAMES.timeline, NAMES.chunks, HASHES = 2 }

function parts.key(id, part)
  return batch.prefix .. parts[part] .. id
end

function parts.write(id, part, values)
  use("many").write(part <= parts.HASHES and "HSET" or "RPUSH", parts.key(id, part), values)
end

return parts
