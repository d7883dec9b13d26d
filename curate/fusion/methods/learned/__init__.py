"""The default method: a small network, taught by the raters themselves, settles their disputes."""
