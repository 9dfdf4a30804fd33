"""A simulated cluster and cloud. The cluster speaks enough of the Kubernetes API for the real adapter to use it."""
