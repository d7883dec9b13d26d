"""The NIfTI-1 and NIfTI-2 headers, after nifti1.h and nifti2.h.

They are read here because importing nibabel, which imports pydicom, costs more than reading a CT's masks.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from curate.errors import ExportError, InputError
from curate.grid import TOLERANCE, Array, Grid, Triple, check_shape

# Each field's type and offset in NIfTI-1, then in NIfTI-2.
_FIELDS = {
    "sizeof_hdr": ("i4", 0, "i4", 0),
    "magic": ("S4", 344, "S4", 4),
    "dim": ("8i2", 40, "8i8", 16),
    "intent_code": ("i2", 68, "i4", 504),
    "datatype": ("i2", 70, "i2", 12),
    "bitpix": ("i2", 72, "i2", 14),
    "pixdim": ("8f4", 76, "8f8", 104),
    "vox_offset": ("f4", 108, "i8", 168),
    "scl": ("2f4", 112, "2f8", 176),
    "xyzt_units": ("u1", 123, "i4", 500),
    "cal": ("2f4", 124, "2f8", 192),
    "descrip": ("S80", 148, "S80", 240),
    "qform_code": ("i2", 252, "i4", 344),
    "sform_code": ("i2", 254, "i4", 348),
    "quatern": ("3f4", 256, "3f8", 352),
    "qoffset": ("3f4", 268, "3f8", 376),
    "srow": ("(3,4)f4", 280, "(3,4)f8", 400),
}
_SIZES = (348, 540)
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_COLOUR_CHANNELS = {128: 3, 2304: 4}
_MILLIMETRES = {1: 1000.0, 3: 0.001}
_VECTOR, _LABEL = 1007, 1002
_IN_PIXELS = b"curate: pixels"
_MAX_OFFSET = 2**26
_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""From RAS, and back."""
_REVERSED = [2, 1, 0, 3]


@dataclass(frozen=True, eq=False)
class Header:
    fields: Any
    """A record over the header's own bytes, so that what curate does not know of is kept."""

    @staticmethod
    def read(stream: IO[bytes]) -> Header:
        """Leaves the stream at the first voxel."""
        start = stream.read(4)
        layouts = {size.to_bytes(4, order): (size, order) for size in _SIZES for order in ("little", "big")}
        if start not in layouts:
            raise InputError("it is not a NIfTI file. Check its name, or export it again.")
        size, order = layouts[start]
        header = Header._of(start + stream.read(size - 4), size, order)
        if header.fields["magic"] not in (b"n+1", b"n+2"):
            raise InputError("it is an Analyze or two-file NIfTI header. Save it as one .nii or .nii.gz file.")
        dim, offset = header.fields["dim"], header.fields["vox_offset"]
        if not (1 <= dim[0] <= 7 and 0 <= offset <= _MAX_OFFSET):
            raise InputError("its header is damaged. Copy or export it again.")
        check_shape(dim[1 : dim[0] + 1])
        stream.read(max(int(offset), size + 4) - size)
        return header

    @staticmethod
    def new(grid: Grid, channels: int = 1) -> Header:
        if max(grid.shape) >= 2**15:
            raise ExportError("NIfTI holds at most 32,767 voxels a side. Write nrrd.")
        header = Header._of(bytes(348), 348, "little")
        fields, affine = header.fields, (_LPS @ grid.affine)[:, _REVERSED]
        fields["sizeof_hdr"], fields["magic"], fields["xyzt_units"] = 348, b"n+1", 2
        fields["dim"] = (3 if channels == 1 else 5, *grid.shape[::-1], 1, channels, 1, 1)
        fields["intent_code"] = 0 if channels == 1 else _VECTOR
        fields["descrip"] = _IN_PIXELS if grid.unit == "px" else b""
        fields["sform_code"], fields["srow"], fields["qoffset"] = 1, affine[:3], affine[:3, 3]
        handedness = np.sign(np.linalg.det(affine[:3, :3]))
        fields["pixdim"] = (handedness, *grid.spacing[::-1], 1, 1, 1, 1)
        fields["quatern"] = _quaternion(affine[:3, :3] / grid.spacing[::-1] * (1, 1, handedness))
        # A qform cannot hold shear, and a wrong one would mislead the readers that prefer it.
        fields["qform_code"] = header._forms_agree()
        return header

    @staticmethod
    def _of(content: bytes, size: int, order: str) -> Header:
        at = 2 * _SIZES.index(size)
        formats, offsets = zip(*(field[at : at + 2] for field in _FIELDS.values()))
        layout = np.dtype({"names": list(_FIELDS), "formats": formats, "offsets": offsets, "itemsize": size})
        return Header(np.frombuffer(bytearray(content), layout.newbyteorder("<" if order == "little" else ">"))[0])

    def storing(self, dtype: np.dtype[Any]) -> bytes:
        """Set the header up for unscaled values of a type, and return all that comes before the first voxel."""
        fields = self.fields
        fields["datatype"] = next(code for code, name in _TYPES.items() if name == dtype.str[1:])
        fields["bitpix"], fields["vox_offset"] = 8 * dtype.itemsize, fields["sizeof_hdr"] + 4
        fields["scl"], fields["cal"] = (1, 0), (0, 0)
        if dtype.kind == "f" and fields["intent_code"] == _LABEL:
            fields["intent_code"] = 0
        return bytes(fields.base.view(np.uint8)) + bytes(4)

    @property
    def shape(self) -> Triple:
        columns, rows, slices = self._sides[:3]
        return slices, rows, columns

    @property
    def volumes(self) -> int:
        return math.prod(self._sides[3:])

    @property
    def colours(self) -> int:
        return _COLOUR_CHANNELS.get(int(self.fields["datatype"]), 1)

    @property
    def dtype(self) -> np.dtype[Any]:
        code = int(self.fields["datatype"])
        if code not in _TYPES | _COLOUR_CHANNELS:
            raise InputError(f"its voxels are of NIfTI type {code}, not integers or real numbers. Export it again.")
        return np.dtype(_TYPES.get(code, "u1")).newbyteorder(self.fields.dtype["sizeof_hdr"].byteorder)

    def real(self, stored: Array) -> Array:
        """Stored values scaled, in the machine's byte order, and as integers where the scaling keeps them so."""
        slope, intercept = self.fields["scl"].tolist()
        intercept = intercept if math.isfinite(intercept) else 0
        if not math.isfinite(slope) or slope == 0 or (slope, intercept) == (1, 0) or self.colours > 1:
            return stored.astype(stored.dtype.newbyteorder("="), copy=False)
        if slope == 1 and stored.dtype.kind != "f" and stored.itemsize <= 2 and intercept in range(-(2**16), 2**16):
            return stored.astype(np.int32) + int(intercept)
        return np.asarray(stored.astype(np.float32) * slope + intercept)

    @property
    def grid(self) -> Grid:
        fields = self.fields
        affine = self._sform() if fields["sform_code"] > 0 else self._qform() if fields["qform_code"] > 0 else None
        affine = np.diag([*self._spacing, 1]) if affine is None else _LPS @ affine
        if self.shape[0] == 1 and not affine[:3, 2].any():
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
        affine[:3] *= _MILLIMETRES.get(int(fields["xyzt_units"]) & 7, 1.0)
        grid = Grid.from_affine(self.shape, affine[:, _REVERSED])
        return replace(grid, unit="px") if fields["descrip"] == _IN_PIXELS else grid

    @property
    def notes(self) -> tuple[str, ...]:
        stated = [self.fields[name] > 0 for name in ("sform_code", "qform_code")]
        if not any(stated):
            return ("It states no orientation, so it was placed at the origin with its axes along L, P and S.",)
        if all(stated) and not self._forms_agree():
            return ("Its qform and sform disagree; the sform was used.",)
        return ()

    @property
    def _sides(self) -> list[int]:
        dim = self.fields["dim"].tolist()
        return [*dim[1 : dim[0] + 1], 1, 1]

    @property
    def _spacing(self) -> Array:
        spacing = np.abs(self.fields["pixdim"][1:4].astype(float))
        return np.where(spacing > 0, spacing, 1.0)

    def _sform(self) -> Array:
        return np.vstack([self.fields["srow"].astype(float), (0, 0, 0, 1)])

    def _qform(self) -> Array:
        vector = self.fields["quatern"].astype(float)
        # As in the reference library: what rounding leaves of a half turn's real part is dropped.
        rest = 1 - vector @ vector
        real, vector = (math.sqrt(rest), vector) if rest > 1e-7 else (0.0, vector / np.linalg.norm(vector))
        cross = np.cross(np.eye(3), vector)
        affine = np.eye(4)
        affine[:3, :3] = (np.eye(3) + 2 * real * cross + 2 * cross @ cross) * self._spacing
        affine[:3, 2] *= -1 if self.fields["pixdim"][0] < 0 else 1
        affine[:3, 3] = self.fields["qoffset"]
        return affine

    def _forms_agree(self) -> bool:
        corners = np.vstack([np.indices((2, 2, 2)).reshape(3, -1) * np.subtract(self.shape[::-1], 1)[:, None], [1] * 8])
        return bool(np.abs((self._sform() - self._qform()) @ corners).max() <= TOLERANCE * self._spacing.min())


def _quaternion(rotation: Array) -> Array:
    """The vector part of the quaternion nearest to a matrix (Bar-Itzhack, 2000), with the real part positive."""
    matrix = np.empty((4, 4))
    matrix[:3, :3] = rotation + rotation.T - np.trace(rotation) * np.eye(3)
    matrix[3, :3] = matrix[:3, 3] = (rotation - rotation.T)[(2, 0, 1), (1, 2, 0)]
    matrix[3, 3] = np.trace(rotation)
    nearest = np.linalg.eigh(matrix).eigenvectors[:, -1]
    return np.asarray(nearest[:3] * (-1 if nearest[3] < 0 else 1))
