-- Stand in a resent batch for a call whose caller has given up.
return function()
  return false, true
end
