"""Writing any image as a minimal valid series."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage, MRImageStorage, SecondaryCaptureImageStorage

from curate.errors import ExportError
from curate.formats import Source
from curate.grid import Array
from curate.model import Image
from curate_adapters.dicom.encoding import decimals, derived_uid, save
from curate_adapters.dicom.identity import inherited_elements
from curate_adapters.dicom.planes import shared_geometry

_CT = {
    "SOPClassUID": CTImageStorage,
    "Modality": "CT",
    "ImageType": ("DERIVED", "SECONDARY", "AXIAL"),
    **dict.fromkeys(("KVP", "AcquisitionNumber", "PatientPosition"), ""),
}
_MR = {
    "SOPClassUID": MRImageStorage,
    "ImageType": ("DERIVED", "SECONDARY", "OTHER"),
    "ScanningSequence": "RM",
    "SequenceVariant": "NONE",
    **dict.fromkeys(("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength"), ""),
    "PatientPosition": "",
}


def write_image(image: Image, stem: Path) -> Source:
    """A folder of slices: MR or else CT for a grey volume, as all readers place these; otherwise secondary captures."""
    grid, pixels = image.grid, image.read(image.grid.box)
    stored, description = _stored(pixels)
    content = derived_uid(
        hashlib.sha256(stored.data).digest(), description, grid.positions.tobytes(), grid.steps.tobytes()
    )
    elements = {
        **inherited_elements(Dataset(), content),
        **description,
        "SOPClassUID": SecondaryCaptureImageStorage,
        "Modality": "OT",
        "ImageType": ("DERIVED", "SECONDARY"),
        "SeriesInstanceUID": derived_uid("series", content),
        "SeriesNumber": 1,
        "Laterality": "",
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
    }
    if grid.unit == "mm":
        frame = shared_geometry(grid)
        elements |= {
            "FrameOfReferenceUID": grid.frame or derived_uid("frame", content),
            "PositionReferenceIndicator": "",
            "ImageOrientationPatient": decimals(frame.orientation),
            "PixelSpacing": decimals(frame.spacing),
            "SliceThickness": decimals([frame.thickness]),
        }
    if grid.unit == "mm" and pixels.shape[3] == 1:
        elements |= _MR if image.modality == "MR" else _CT
    else:
        elements |= {"ConversionType": "WSD", "PatientOrientation": ""}
    elements["Modality"] = image.modality or elements["Modality"]
    stem.mkdir(parents=True, exist_ok=True)
    files = tuple(stem / f"{number:05}.dcm" for number in range(1, len(stored) + 1))
    for index, path in enumerate(files):
        own = {
            "SOPInstanceUID": derived_uid(content, index),
            "InstanceNumber": index + 1,
            "ImagePositionPatient": decimals(grid.positions[index]) if grid.unit == "mm" else None,
        }
        save(path, elements | own, [stored[index].tobytes()], stored[index].nbytes)
    return Source("dicom", files)


def _stored(pixels: Array) -> tuple[Array, dict[str, Any]]:
    """Return the values to store, and the elements that describe them."""
    low, high, channels = float(pixels.min()), float(pixels.max()), pixels.shape[3]
    if not np.isfinite([low, high]).all():
        raise ExportError("DICOM cannot hold an image with values that are not finite. Use NIfTI or NRRD.")
    whole = pixels.dtype.kind != "f" or all((layer == np.rint(layer)).all() for layer in pixels)
    description: dict[str, Any] = {"PhotometricInterpretation": "RGB", "PlanarConfiguration": 0}
    if channels == 1:
        stored, slope, intercept = _sixteen_bits(pixels, low, high, whole)
        description = {
            "PhotometricInterpretation": "MONOCHROME2",
            "RescaleSlope": decimals([slope]),
            "RescaleIntercept": decimals([intercept]),
            "RescaleType": "US",
        }
    elif channels == 3 and whole and low >= 0 and high < 2**16:
        stored = np.ascontiguousarray(pixels, "u1" if high < 256 else "<u2")
    else:
        raise ExportError("DICOM holds only grey values or RGB of up to 16 bits. Use NIfTI or NRRD for this image.")
    return stored, description | {
        "SamplesPerPixel": channels,
        "BitsAllocated": 8 * stored.itemsize,
        "BitsStored": 8 * stored.itemsize,
        "HighBit": 8 * stored.itemsize - 1,
        "PixelRepresentation": int(stored.dtype.kind == "i"),
    }


def _sixteen_bits(pixels: Array, low: float, high: float, whole: bool) -> tuple[Array, float, float]:
    """Return 16-bit values, a slope and an intercept.

    Whole numbers that span 16 bits stay exact; others are rounded.
    """
    for dtype in ("<i2", "<u2"):
        if whole and np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return np.ascontiguousarray(pixels, dtype), 1, 0
    slope = 1 if whole and high - low < 2**16 else (high - low) / 65535 or 1
    return (
        np.ascontiguousarray([np.rint((layer.astype(float) - low) / slope).astype("<u2") for layer in pixels]),
        slope,
        low,
    )
