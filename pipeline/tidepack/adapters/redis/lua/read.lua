-- ARGV: position, count. Returns the epoch, the last position, and the changes after the one given.
local from = string.format('%d-0', tonumber(ARGV[3]) + 1)
local reply = {trusted_epoch(), position, 0}
if tonumber(ARGV[4]) > 0 then
  for i, entry in ipairs(redis.call('XRANGE', prefix .. 'changes', from, '+', 'COUNT', ARGV[4])) do
    if i == 1 and entry[1] ~= from then break end
    reply[3] = i
    reply[#reply + 1] = entry[2][1]
    reply[#reply + 1] = entry[2][2]
  end
end
return reply
