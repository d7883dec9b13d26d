"""Pictures through Pillow: single files, files of many pages, and stacks of slices."""
