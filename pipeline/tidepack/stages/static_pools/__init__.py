"""Keeps each static pool at its replicas."""
