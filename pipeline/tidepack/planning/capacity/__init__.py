"""What can be bought: offerings, prices, limits and launch options."""
