"""What runs as a process: the command line, the watcher and the Celery workers."""
