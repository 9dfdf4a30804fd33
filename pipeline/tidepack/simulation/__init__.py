"""A simulated cluster and cloud, and the runner that plays a scenario through the real stages in virtual time."""
