-- Reply  about how much memory a run's own keys take, or 0 if the server does not say
local parts = use("parts")

return function(id)
  local bytes = 0
  for part = 1, #parts do
    bytes = bytes + (tonumber(redis.pcall("MEMORY", "USAGE", parts.key(id, part))) or 0)
  end
  return bytes, true
end
