-- ARGV: the watcher's token, milliseconds for which the mirror may be trusted (0: not at all), then kind, key, value.
local found = redis.call('HMGET', meta, 'watcher', 'server')
if found[1] ~= ARGV[3] or found[2] ~= server_id() then return 0 end
for i = 5, #ARGV, 3 do
  put(ARGV[i], ARGV[i + 1], ARGV[i + 2])
  -- In one step, so that no reader sees a claim twice or not at all.
  if ARGV[i] == 'claim' and get('planned', ARGV[i + 1]) ~= '' then put('planned', ARGV[i + 1], '') end
end
if ARGV[4] == '0' then
  redis.call('DEL', prefix .. 'heartbeat')
else
  redis.call('SET', prefix .. 'heartbeat', '1', 'PX', ARGV[4])
end
return 1
