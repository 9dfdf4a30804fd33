"""Room that CapacityBuffers ask for. Their chunks are never stored: each look places them afresh on free room."""
