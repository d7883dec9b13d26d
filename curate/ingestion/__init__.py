"""From a folder of files to a manifest: find the files, work out what they are, and name what they hold."""
