"""STAPLE with confusion matrices that vary over the image."""
