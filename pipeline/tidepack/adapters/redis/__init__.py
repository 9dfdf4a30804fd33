"""The store port on Redis. It keeps to the commands of Redis 6.2."""
