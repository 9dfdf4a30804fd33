"""tidepack itself in virtual time: the real stages and watcher, with an in-memory store and queue."""
