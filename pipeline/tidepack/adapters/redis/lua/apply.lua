-- ARGV: epoch, changes. Makes each change whose record is as expected.
if ARGV[3] == '' or trusted_epoch() ~= ARGV[3] then return false end
local made = {}
for i, change in ipairs(changes_from(4)) do
  made[i] = get(change[1], change[2]) == change[3] and 1 or 0
  if made[i] == 1 then make(change) end
end
return made
