"""What `tidepack audit` works out: where the moves end, what a full repack costs, and what stands in the way."""
