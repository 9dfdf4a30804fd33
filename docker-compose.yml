# tidepack on the simulated cluster, with the demo's workload.
#   docker compose up --build --scale pack=3
# Flower is then at http://127.0.0.1:5555, as admin with $FLOWER_PASSWORD (default: tidepack).
name: tidepack

x-settings: &settings
  TIDEPACK_REDIS_URL: redis://redis:6379/0
  TIDEPACK_SIMULATOR_URL: http://simulator:8700
  TIDEPACK_LISTEN_ADDRESS: 0.0.0.0

x-tidepack: &tidepack
  build: .
  environment: *settings
  depends_on: [redis, simulator]
  read_only: true
  tmpfs: [/tmp]
  restart: unless-stopped

services:
  redis:
    image: redis:7.4
    command: [redis-server, --bind, 0.0.0.0, --port, "6379", --save, "", --maxmemory-policy, noeviction]
  simulator:
    <<: *tidepack
    command: [tidepack, simulator, --port, "8700"]
    depends_on: []
  watcher:
    <<: *tidepack
    command: [tidepack, watcher]
    environment:
      <<: *settings
      TIDEPACK_METRICS_PORT: "8080"
    ports: ["127.0.0.1:8080:8080"]
  beat:
    <<: *tidepack
    command: [tidepack, beat]
  launch:
    <<: *tidepack
    command: [tidepack, worker, --queues, "control,launch"]
  pack:
    <<: *tidepack
    command: [tidepack, worker, --queues, pack]
  disrupt:
    <<: *tidepack
    command: [tidepack, worker, --queues, disrupt]
  flower:
    <<: *tidepack
    command: [tidepack, flower]
    environment:
      <<: *settings
      TIDEPACK_FLOWER_PORT: "5555"
      TIDEPACK_FLOWER_PASSWORD: ${FLOWER_PASSWORD:-tidepack}
    ports: ["127.0.0.1:5555:5555"]
