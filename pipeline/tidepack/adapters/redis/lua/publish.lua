-- ARGV: the watcher's token, milliseconds for which the mirror may be trusted (0: not at all), then kind, key, value.
local found = redis.call('HMGET', meta, 'watcher', 'server')
if found[1] ~= ARGV[3] or found[2] ~= server_id() then return 0 end
local records, mirrored = new_records(), {}
for i = 5, #ARGV, 3 do
  local kind, key = ARGV[i], ARGV[i + 1]
  append(records, kind, key, ARGV[i + 2])
  -- In one step, so that no reader sees a claim twice or not at all.
  if kind == 'claim' and not mirrored[key] and get('planned', key) ~= '' then
    mirrored[key] = true
    append(records, 'planned', key, '')
  end
end
put_all(records)
if ARGV[4] == '0' then
  redis.call('DEL', prefix .. 'heartbeat')
else
  redis.call('SET', prefix .. 'heartbeat', '1', 'PX', ARGV[4])
end
return 1
