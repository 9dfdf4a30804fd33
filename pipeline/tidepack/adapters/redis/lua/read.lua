-- ARGV: position, count, and 'unpaged' to read the stream alone.
-- Returns the epoch, the last position, the position reached, and pages of the changes between. A large page is given by
-- its id. It stops after about that many changes, not counting those of large pages, or where some are missing.
local epoch, reached = trusted_epoch(), tonumber(ARGV[3])
local goal, reply = math.min(reached + tonumber(ARGV[4]), position), {epoch, position, 0}
while epoch ~= '' and reached < goal do
  local page = ARGV[5] ~= 'unpaged' and redis.call('XRANGE', pages_key(epoch), text(reached + 1), '+', 'COUNT', 1)[1]
  local before, last = math.huge, math.huge
  local large = page and page[2][2] == '-1'
  if page then before, last = tonumber(page[2][large and 4 or 2]), tonumber(string.match(page[1], '%d+')) end
  if before == reached and large then
    reply[#reply + 1], reached, goal = page[1], last, math.min(goal + last - before, position)
  elseif before == reached then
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
