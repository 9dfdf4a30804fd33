"""Reads the files that users write, and works out the cluster that they would make."""
