"""The parts of kube-controller-manager that decide where and when pods exist."""
