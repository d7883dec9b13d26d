"""Writing any image as a minimal valid series."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import (
    CTImageStorage,
    MRImageStorage,
    PositronEmissionTomographyImageStorage,
    SecondaryCaptureImageStorage,
)

from curate.errors import ExportError
from curate.formats import Source
from curate.grid import Array
from curate.model import Image
from curate_adapters.dicom.encoding import decimals, derived_uid, save
from curate_adapters.dicom.identity import inherited_elements
from curate_adapters.dicom.planes import shared_geometry

_CT = {
    "SOPClassUID": CTImageStorage,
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
_PET: dict[str, Any] = {
    "SOPClassUID": PositronEmissionTomographyImageStorage,
    "ImageType": ("DERIVED", "PRIMARY"),
    "SeriesType": ("STATIC", "IMAGE"),
    "CountsSource": "EMISSION",
    "DecayCorrection": "NONE",
    "FrameReferenceTime": 0,
    "SeriesDate": "19700101",
    "SeriesTime": "000000",
    "RescaleType": None,
    **dict.fromkeys(("CorrectedImage", "CollimatorType", "AcquisitionDate", "AcquisitionTime"), ""),
    "ActualFrameDuration": "",
    "RadiopharmaceuticalInformationSequence": [],
    "PatientOrientationCodeSequence": [],
    "PatientGantryRelationshipCodeSequence": [],
}
_CAPTURE: dict[str, Any] = {
    "SOPClassUID": SecondaryCaptureImageStorage,
    "ImageType": ("DERIVED", "SECONDARY"),
    "ConversionType": "WSD",
    "PatientOrientation": "",
}
_BY_MODALITY: dict[str, dict[str, Any]] = {"CT": _CT, "MR": _MR, "PT": _PET}
"""These elements make a grey volume a valid image of its modality. Any other image is a secondary capture."""

_AIR = -900
"""Only CT, in Hounsfield units, has values this low."""


def write_image(image: Image, stem: Path) -> Source:
    """Write a folder of slices, in the storage class of the image's modality if curate has one."""
    grid, pixels = image.grid, image.read(image.grid.box)
    is_grey_volume = grid.unit == "mm" and pixels.shape[3] == 1
    modality = image.modality or ("CT" if is_grey_volume and _could_be_ct(pixels) else "OT")
    of_modality = _BY_MODALITY.get(modality, _CAPTURE) if is_grey_volume else _CAPTURE
    is_pet = of_modality is _PET
    stored, description = _stored(pixels, allows_intercept=not is_pet)
    geometry = grid.shape, grid.frame, grid.positions.tobytes(), grid.steps.tobytes(), grid.unit
    content = derived_uid(hashlib.sha256(stored.data).digest(), description, modality, image.value_unit, *geometry)
    elements = {
        **inherited_elements(Dataset(), content),
        **description,
        **of_modality,
        "Modality": modality,
        "SeriesInstanceUID": derived_uid("series", content),
        "SeriesNumber": 1,
        "Laterality": "",
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
    }
    if is_pet:
        elements |= {"Units": image.value_unit or "NONE", "NumberOfSlices": len(stored)}
    if grid.unit == "mm":
        frame = shared_geometry(grid)
        elements |= {
            "FrameOfReferenceUID": grid.frame or derived_uid("frame", content),
            "PositionReferenceIndicator": "",
            "ImageOrientationPatient": decimals(frame.orientation),
            "PixelSpacing": decimals(frame.spacing),
            "SliceThickness": decimals([frame.thickness]),
        }
    stem.mkdir(parents=True, exist_ok=True)
    files = tuple(stem / f"{number:05}.dcm" for number in range(1, len(stored) + 1))
    for index, path in enumerate(files):
        own = {
            "SOPInstanceUID": derived_uid(content, index),
            "InstanceNumber": index + 1,
            "ImageIndex": index + 1 if is_pet else None,
            "ImagePositionPatient": decimals(grid.positions[index]) if grid.unit == "mm" else None,
        }
        save(path, elements | own, [stored[index].tobytes()], stored[index].nbytes)
    return Source("dicom", files)


def _could_be_ct(pixels: Array) -> bool:
    """Return whether to call a volume of unknown modality CT, which is the class that every program places.

    It could be CT if it shows air, or holds whole numbers of 15 bits. PET's activities and uptakes are neither.
    """
    return bool(pixels.min() < _AIR or (pixels.max() < 2**15 and _is_whole(pixels)))


def _is_whole(pixels: Array) -> bool:
    return pixels.dtype.kind != "f" or all((layer == np.rint(layer)).all() for layer in pixels)


def _stored(pixels: Array, allows_intercept: bool) -> tuple[Array, dict[str, Any]]:
    """Return the values to store, and the elements that describe them."""
    low, high, channels = float(pixels.min()), float(pixels.max()), pixels.shape[3]
    if not np.isfinite([low, high]).all():
        raise ExportError("DICOM cannot hold an image with values that are not finite. Use NIfTI or NRRD.")
    whole = _is_whole(pixels)
    description: dict[str, Any] = {"PhotometricInterpretation": "RGB", "PlanarConfiguration": 0}
    if channels == 1:
        stored, slope, intercept = _sixteen_bits(pixels, low, high, whole, allows_intercept)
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


def _sixteen_bits(
    pixels: Array, low: float, high: float, whole: bool, allows_intercept: bool
) -> tuple[Array, float, float]:
    """Return 16-bit values, a slope and an intercept. Whole numbers stay exact if they span 16 bits."""
    for dtype in ("<i2", "<u2"):
        if whole and np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return np.ascontiguousarray(pixels, dtype), 1, 0
    if allows_intercept:
        dtype, intercept = "<u2", low
        slope = 1 if whole and high - low < 2**16 else (high - low) / 65535 or 1
    else:
        dtype, intercept = "<i2" if low < 0 else "<u2", 0
        slope = max(high, -low) / np.iinfo(dtype).max
    layers = [np.rint((layer.astype(float) - intercept) / slope).astype(dtype) for layer in pixels]
    return np.ascontiguousarray(layers), slope, intercept
