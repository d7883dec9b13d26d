"""Masks to files: in the source format, in another, or as a training set."""
