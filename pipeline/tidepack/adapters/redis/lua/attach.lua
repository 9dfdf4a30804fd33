-- ARGV: the watcher's token, a new epoch, the keys that an epoch owns. Fences every other watcher off.
-- Records from another server may be behind what was acted on, so they go.
redis.call('HSET', meta, 'watcher', ARGV[3])
local server = server_id()
if redis.call('HGET', meta, 'server') ~= server then
  for i = 5, #ARGV do redis.call('UNLINK', prefix .. ARGV[i]) end
  redis.call('HSET', meta, 'epoch', ARGV[4], 'server', server, 'position', 0)
end
redis.call('DEL', prefix .. 'heartbeat')
return redis.call('HGET', meta, 'epoch')
