"""Listing a folder's files, and working out from patterns or a table whose mask of which case each one is."""
