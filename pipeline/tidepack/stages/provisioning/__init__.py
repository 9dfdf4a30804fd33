"""From a pending pod to its bind: batch, pack, commit and bind."""
