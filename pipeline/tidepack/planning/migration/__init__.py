"""Plans a migration: which nodes are drained, what takes their pods, and how long that takes."""
