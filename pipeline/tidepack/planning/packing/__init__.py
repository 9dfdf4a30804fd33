"""Variable-sized vector bin packing on arrays. It knows nothing of Kubernetes."""
