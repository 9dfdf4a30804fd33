"""What can be launched: offerings, their prices and supply, limits and launch options."""
