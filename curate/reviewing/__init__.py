"""The review app, and the pages that send masks back to their raters."""
