"""Decides which nodes to remove or replace, without I/O. `registry.py` lists the methods."""
