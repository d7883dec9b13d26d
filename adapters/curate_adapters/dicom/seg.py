"""DICOM-SEG: binary, fractional and label maps."""

from curate_adapters.dicom.seg_reading import read
from curate_adapters.dicom.seg_writing import write

__all__ = ["read", "write"]
