"""The simulated Kubernetes API server, and how its objects are read."""
