"""`tidepack demo`: the real processes, on a simulated cluster and cloud."""
