"""Planning a few pools at a time, since every mask and limit is as long as the offerings of all the pools in a plan."""
