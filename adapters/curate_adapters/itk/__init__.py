"""NRRD, Slicer's .seg.nrrd, MetaImage and GIPL, through SimpleITK."""
