"""What all formats that store one value a voxel share: splitting into masks, painting them back, and the sidecar."""
