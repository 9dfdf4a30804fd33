"""Gangs get all of their nodes or none. They pass through no window and no batch."""
