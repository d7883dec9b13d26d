"""The table on which the classical methods work. Voxels that got the same votes share one of its rows."""
