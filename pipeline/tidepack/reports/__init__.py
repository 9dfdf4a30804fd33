"""What the commands print: plan, audit, status and explain."""
