-- Of these objects, each "run id/name", make garbage of those that no stub names.
--
-- Reply  true
return function(objects)
  for _, object in ipairs(objects) do
    local id, name = string.match(object, "(.*)/(.*)")
    local stub = redis.call("HGET", use("parts").key(id, 1), "stub")
    if not stub or cmsgpack.unpack(stub) ~= name then
      redis.call("ZADD", keys.garbage, "NX", use("batch").microseconds, object)
    end
  end
  return true, true
end
