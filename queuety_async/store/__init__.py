"""The only code that speaks Redis: keys, the Lua kernel, and a typed call for each operation."""
