"""Converts Kubernetes objects into model values. Files and the watcher use the same readers."""
