"""Where a pod may run: pod classes, filters, topology, preferences and reasons."""
