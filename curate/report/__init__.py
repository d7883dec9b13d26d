"""The HTML report, and the drawing and templates that the review app shares with it."""
