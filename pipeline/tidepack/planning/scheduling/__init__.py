"""Where a pod may run: pod classes, filters, topology, volumes, preferences and reasons."""
