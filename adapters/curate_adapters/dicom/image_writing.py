"""Writing any image as a minimal valid series."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage, SecondaryCaptureImageStorage

from curate.errors import ExportError
from curate.formats import Source
from curate.grid import Array
from curate.model import Image
from curate_adapters.dicom.encoding import decimals, derived_uid, save
from curate_adapters.dicom.identity import inherited
from curate_adapters.dicom.planes import frame_of


def write_image(image: Image, stem: Path) -> Source:
    """A folder of slices: CT for a grey volume, as all readers place it; secondary captures for colour and pictures."""
    grid, pixels = image.grid, image.read(image.grid.box)
    stored, description = _stored(pixels)
    content = derived_uid(hashlib.sha256(stored).digest(), description, grid.positions.tobytes(), grid.steps.tobytes())
    elements = {
        **inherited(Dataset(), content),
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
    if grid.unit == "px":
        elements["PatientOrientation"] = ""
    else:
        frame = frame_of(grid)
        elements |= {
            "FrameOfReferenceUID": grid.frame or derived_uid("frame", content),
            "PositionReferenceIndicator": "",
            "ImageOrientationPatient": decimals(frame.orientation),
            "PixelSpacing": decimals(frame.spacing),
            "SliceThickness": decimals([frame.thickness]),
        }
    if grid.unit == "mm" and pixels.shape[3] == 1:
        elements |= {"SOPClassUID": CTImageStorage, "Modality": "CT", "ImageType": ("DERIVED", "SECONDARY", "AXIAL")}
        elements |= dict.fromkeys(("KVP", "AcquisitionNumber", "PatientPosition"), "")
    else:
        elements["ConversionType"] = "WSD"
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
    """Whole numbers that span 16 bits are kept exactly; other grey values are scaled to 16 bits."""
    low, high, channels = float(pixels.min()), float(pixels.max()), pixels.shape[3]
    if not np.isfinite([low, high]).all():
        raise ExportError("DICOM cannot hold an image with values that are not finite. Use NIfTI or NRRD.")
    whole = pixels.dtype.kind != "f" or all((layer == np.rint(layer)).all() for layer in pixels)
    description: dict[str, Any]
    if channels == 1:
        slope = 1 if whole and high - low < 2**16 else float(decimals([(high - low) / 65534])) or 1
        if whole and low >= -(2**15) and high < 2**15:
            intercept, stored = 0.0, np.ascontiguousarray(pixels, "<i2")
        else:
            intercept = float(decimals([low + slope * 2**15]))
            layers = [
                np.rint((layer.astype(float) - intercept) / slope).clip(-(2**15), 2**15 - 1).astype("<i2")
                for layer in pixels
            ]
            stored = np.ascontiguousarray(layers)
        description = {
            "RescaleSlope": decimals([slope]),
            "RescaleIntercept": decimals([intercept]),
            "RescaleType": "US",
        }
    elif channels == 3 and whole and low >= 0 and high < 2**16:
        stored, description = np.ascontiguousarray(pixels, "u1" if high < 256 else "<u2"), {"PlanarConfiguration": 0}
    else:
        raise ExportError("DICOM holds only grey values or RGB of up to 16 bits. Use NIfTI or NRRD for this image.")
    return stored, description | {
        "SamplesPerPixel": channels,
        "PhotometricInterpretation": "MONOCHROME2" if channels == 1 else "RGB",
        "BitsAllocated": 8 * stored.itemsize,
        "BitsStored": 8 * stored.itemsize,
        "HighBit": 8 * stored.itemsize - 1,
        "PixelRepresentation": int(channels == 1),
    }
