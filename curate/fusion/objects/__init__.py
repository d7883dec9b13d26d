"""An object comes before its voxels: whether it is there and what it is are decided first, and its outline last."""
