-- Enqueue one job with a delay, a set time or a key (see lib/jobs).
--
-- Reply  its id, or that of the live job that has its key
return function(id, job)
  return use("jobs").add(id, job)
end
