"""Records what happened to nodes and pods, and what it cost."""
