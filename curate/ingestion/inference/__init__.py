"""Working out the patterns of a folder from its names and, where they do not decide, from a few of its files."""
