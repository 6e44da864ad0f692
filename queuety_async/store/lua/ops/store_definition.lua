-- Store a definition: its document and its rows, as {field, JSON, ...}.
--
-- Reply  true
return function(fields)
  use("many").write("HSET", keys.definitions, fields)
  return true
end
