-- ARGV: epoch, the caller's token for the exclusive lease, guards as JSON, changes. All or nothing.
if ARGV[3] == '' or trusted_epoch() ~= ARGV[3] then return false end
local guards, records, old, confirmations = cjson.decode(ARGV[5]), changes_from(6)
local since, reads, writes, grants = guards[1], guards[2], guards[3], guards[4]
local touched, granted = prefix .. 'touched', prefix .. 'granted'

if #reads + #grants > 0 then
  local holder = redis.call('GET', prefix .. 'lease:exclusive')
  if holder and holder ~= ARGV[4] then return 'exclusive' end
  if since < position - length then return 'stale' end
end
for i, stored in ipairs(get_all(records)) do
  if stored ~= old[i] then return records.kinds[i] .. ':' .. records.keys[i] end
end
for _, name in ipairs(reads) do
  if tonumber(redis.call('ZSCORE', touched, name) or 0) > since then return name end
end
for _, grant in ipairs(grants) do
  local total = tonumber(redis.call('HGET', granted, grant[1]) or 0) + tonumber(grant[2])
  if total > tonumber(grant[3]) then return 'limit:' .. grant[1] end
end

put_all(records)
for _, confirmation in ipairs(confirmations) do confirm(confirmation) end
local score = text(position)
for _, name in ipairs(writes) do redis.call('ZADD', touched, score, name) end
for _, grant in ipairs(grants) do redis.call('HINCRBY', granted, grant[1], grant[2]) end
redis.call('ZREMRANGEBYSCORE', touched, '-inf', position - length)
return ''
