"""Seeded scenarios of clusters that change over time, and a command that plays and compares them."""
