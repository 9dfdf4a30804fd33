"""A NodeClaim's life: launch, registration, and the one path on which its instance ends."""
