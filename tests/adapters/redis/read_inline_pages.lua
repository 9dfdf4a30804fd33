-- The read script of the builds that have pages, but none that is kept apart.
-- ARGV: position, count. Returns the epoch, the last position, the position reached, and pages of the changes between.
-- It stops after about that many changes, or where some are missing.
local epoch, reached = trusted_epoch(), tonumber(ARGV[3])
local goal, reply = math.min(reached + tonumber(ARGV[4]), position), {epoch, position, 0}
while epoch ~= '' and reached < goal do
  local page = redis.call('XRANGE', pages_key(epoch), text(reached + 1), '+', 'COUNT', 1)[1]
  local before, last = math.huge, math.huge
  if page then before, last = tonumber(page[2][2]), tonumber(string.match(page[1], '%d+')) end
  if before == reached then
    reply[#reply + 1], reached = {page[2][3], page[2][4]}, last
  else
    local from, to = text(reached + 1) .. '-0', text(math.min(before > reached and before or last, goal))
    local entries, records = redis.call('XRANGE', prefix .. 'changes', from, to), new_records()
    if not entries[1] or entries[1][1] ~= from then break end
    for _, entry in ipairs(entries) do
      local kind, key = string.match(entry[2][1], '^([^ ]*) ?(.*)$')
      append(records, kind, key, entry[2][2])
    end
    reply[#reply + 1], reached = {page_of(records)}, reached + #entries
  end
end
reply[3] = reached
return reply
