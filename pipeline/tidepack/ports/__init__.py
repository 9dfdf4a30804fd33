"""What the stages need from the outside, as protocols. The adapters and the simulation implement them."""
