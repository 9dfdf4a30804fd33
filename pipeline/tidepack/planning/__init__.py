"""Pure planning: a snapshot goes in and a plan comes out. No I/O, no clock."""
