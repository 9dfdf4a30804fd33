"""Refills the room that CapacityBuffers ask for, and reports on it."""
