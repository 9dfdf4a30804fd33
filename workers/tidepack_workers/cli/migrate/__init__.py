"""`tidepack migrate`. It needs only a kubeconfig: the pipeline plans and moves, and this confirms and follows."""
