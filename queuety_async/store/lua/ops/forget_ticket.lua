-- Give up the place in line, or the reservation, of a task that will not run.
--
-- Reply  true
return function(ref)
  use("tickets").forget(ref)
  return true
end
