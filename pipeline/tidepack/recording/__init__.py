"""Turns what the watches of a real cluster report into a scenario. It has no clock and does no I/O."""
