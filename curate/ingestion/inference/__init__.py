"""Working out how to read a folder: propose a few readings, check each against the files, and act on the one left."""
