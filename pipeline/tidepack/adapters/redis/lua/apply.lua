-- ARGV: epoch, changes. Makes each change whose record is as expected.
if ARGV[3] == '' or trusted_epoch() ~= ARGV[3] then return false end
local records, old, confirmations = changes_from(4)
local made, accepted, written = {}, new_records(), {}
for i, stored in ipairs(get_all(records)) do
  local name = records.kinds[i] .. ' ' .. records.keys[i]
  made[i] = (written[name] or stored) == old[i] and 1 or 0
  if made[i] == 1 then
    written[name] = records.values[i]
    append(accepted, records.kinds[i], records.keys[i], records.values[i])
  end
end
put_all(accepted)
for i, confirmation in ipairs(confirmations) do
  if made[i] == 1 then confirm(confirmation) end
end
return made
