-- Write part `number` of an import into this shard, unless that has been done: pages of
-- read_key.lua, each {name, type, values}.
--
-- Reply  true
local batch, many = use("batch"), use("many")
local COMMANDS = { hash = "HSET", list = "RPUSH", set = "SADD", zset = "ZADD" }

return function(number, pages)
  if number > tonumber(redis.call("HGET", keys.meta, "import:done") or math.huge) then
    for _, page in ipairs(pages) do
      local key = batch.prefix .. page[1]
      if COMMANDS[page[2]] then
        many.write(COMMANDS[page[2]], key, page[3])
      else
        for _, entry in ipairs(page[3]) do
          redis.call("XADD", key, entry[1], unpack(entry[2]))
        end
      end
    end
    redis.call("HSET", keys.meta, "import:done", number)
  end
  return true
end
