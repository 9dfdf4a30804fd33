"""The parts of `tidepack diff`."""
