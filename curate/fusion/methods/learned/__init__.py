"""The default method: a small network, trained on the raters' own masks, settles their disputes."""
