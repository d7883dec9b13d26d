"""NRRD, Slicer's .seg.nrrd and MetaImage, through SimpleITK."""
