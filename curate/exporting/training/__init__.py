"""Training sets: one label map and one file for each channel of a case, listed for nnU-Net or for MONAI."""
