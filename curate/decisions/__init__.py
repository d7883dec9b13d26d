"""A reviewer's decisions: what they are, the file that holds them, and how fusion follows them."""
