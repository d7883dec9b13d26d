"""Voxels grouped by their pattern of votes, on which the classical methods work."""
