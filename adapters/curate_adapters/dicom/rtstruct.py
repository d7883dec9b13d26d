"""RTSTRUCT: the closed contours of a radiotherapy structure set."""

from curate_adapters.dicom.rtstruct_reading import read
from curate_adapters.dicom.rtstruct_writing import write

__all__ = ["read", "write"]
