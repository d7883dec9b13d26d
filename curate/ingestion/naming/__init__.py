"""Which segments of which files are the same structure."""
