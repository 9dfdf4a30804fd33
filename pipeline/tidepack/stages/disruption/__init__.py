"""Scans for nodes that may go by choice, and carries the commands out."""
