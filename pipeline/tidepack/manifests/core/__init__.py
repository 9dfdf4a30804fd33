"""Readers for the objects that Kubernetes itself defines."""
