"""The simulated EC2, and the cloud port that talks to it."""
