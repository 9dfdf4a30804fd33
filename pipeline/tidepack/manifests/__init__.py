"""Kubernetes objects into model values: one reader for files and the watch alike."""
