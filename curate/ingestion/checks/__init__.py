"""Testing a reading of a folder against the content of a few of its cases, with tests that need no words."""
