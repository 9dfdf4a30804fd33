"""Which nodes to remove or replace. As pure as the rest of planning."""
