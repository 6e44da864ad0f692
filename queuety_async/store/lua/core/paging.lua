-- The first of `total` values that fit in a reply which has `used` bytes, and its new size.
-- `read(done, count)` gives the next ones.
-- The slices grow only while the values are small, so that few large ones are read in vain.
return function(total, read, used)
  local values, done, bytes, count = {}, 0, used or 0, 4
  while done < total and bytes <= LIMITS.reply_bytes do
    local slice = read(done, math.min(count, total - done))
    for position = 1, #slice do
      local value = slice[position]
      done, bytes = done + 1, bytes + (value and #value or 0)
      values[done] = value
      if bytes > LIMITS.reply_bytes then
        break
      end
    end
    total = #slice == 0 and done or total
    count = bytes > 4096 * done and 4 or math.min(count * 4, 64)
  end
  return values, bytes
end
