"""Keeps the catalog, the objects' statuses, Events and gauges up to date."""
