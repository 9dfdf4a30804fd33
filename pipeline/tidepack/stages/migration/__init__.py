"""Carries out what `tidepack migrate` has recorded on a NodePool. The draining itself is done by ordinary moves."""
