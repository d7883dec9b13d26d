"""Analyze, two-file NIfTI and FreeSurfer's MGH. They store voxels as NIfTI does, so only their headers differ."""

from pathlib import Path
from typing import IO, Any

import numpy as np
from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader
from nibabel.nifti1 import Nifti1Header, Nifti1PairHeader
from nibabel.nifti2 import Nifti2PairHeader
from nibabel.spm2analyze import Spm2AnalyzeHeader, Spm2AnalyzeImage

from curate.errors import InputError
from curate.grid import check_shape
from curate_adapters.labelmaps.units import millimetres_in
from curate_adapters.nifti.header import Header

_UNIT_CODES = {1e3: 1, 1.0: 2, 1e-3: 3}
"""NIfTI's code for a unit of this many millimetres."""


def voxel_file(header: Path) -> Path:
    """Return the .img file that goes with a .hdr file."""
    for suffix in (".img", ".IMG", ".img.gz"):
        if header.with_suffix(suffix).is_file():
            return header.with_suffix(suffix)
    raise InputError(f"its data file '{header.with_suffix('.img').name}' is missing. Put that beside it.")


def matrix_file(header: Path) -> Path | None:
    """Return the .mat file in which SPM keeps an Analyze image's orientation, if there is one."""
    path = header.with_suffix(".mat")
    return path if path.is_file() else None


def pair_header(path: Path) -> Header:
    """Return the header in a .hdr file, which is NIfTI's or Analyze's."""
    with path.open("rb") as stream:
        block = stream.read(Nifti2PairHeader.sizeof_hdr)
    kinds: tuple[Any, ...] = (Nifti2PairHeader, Nifti1PairHeader)
    for kind in kinds:
        if kind.may_contain_header(block):
            fields = kind(block[: kind.sizeof_hdr], check=False)
            if fields["magic"] in (kind.pair_magic, kind.single_magic):
                return Header.checked(fields)
    if not Spm2AnalyzeHeader.may_contain_header(block):
        raise InputError("it is not an Analyze or NIfTI header. Check its name, or export it again.")

    analyze = Spm2AnalyzeHeader(block[: Spm2AnalyzeHeader.sizeof_hdr], check=False)
    fields = Nifti1Header(endianness=analyze.endianness)
    for name in ("dim", "pixdim", "datatype", "bitpix", "vox_offset"):
        fields[name] = analyze[name]
    fields.set_slope_inter(*analyze.get_slope_inter())
    unit = millimetres_in(analyze["vox_units"].item().decode("latin-1")) or 1.0
    if unit in _UNIT_CODES:
        fields["xyzt_units"] = _UNIT_CODES[unit]
    else:
        fields["pixdim"][1:4] *= unit
    # Analyze has no position. SPM keeps one in a spare field or a second file, and ITK ignores both.
    if analyze["origin"][:3].any() or matrix_file(path):
        fields["srow_x"], fields["srow_y"], fields["srow_z"], _ = Spm2AnalyzeImage.from_filename(path).affine
        fields["sform_code"] = 2
    return Header.checked(fields, is_analyze=True)


def mgh_header(stream: IO[bytes]) -> Header:
    """Return the header of an MGH file, and leave the stream at the first voxel."""
    block = stream.read(DATA_OFFSET)
    if len(block) < DATA_OFFSET or int.from_bytes(block[:4]) != 1:
        raise InputError("it is not an MGH file. Check its name, or export it again.")
    mgh = MGHHeader(block, check=False)
    check_shape(mgh["dims"])
    fields = Nifti1Header(endianness=">")
    fields.set_data_dtype(mgh.get_data_dtype())
    fields.set_data_shape(mgh["dims"].tolist())
    fields["pixdim"][1:4] = mgh["delta"]
    fields.set_sform(np.asarray(mgh.get_affine(), float), "scanner")
    return Header.checked(fields)
