"""DICOM: image series (`series`), segmentations (`seg`) and structure sets (`rtstruct`)."""
