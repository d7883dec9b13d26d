"""What a NIfTI header says of its voxels and their place. nibabel parses it; the choices are made here."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.volumeutils import shape_zoom_affine

from curate.errors import ExportError, InputError
from curate.grid import TOLERANCE, Alternative, Array, Grid, Triple, check_shape, triple
from curate.model import Structure
from curate_adapters.labelmaps.units import in_millimetres

_MILLIMETRES = {1: 1000.0, 3: 0.001}
"""A unit has this many millimetres, by its code. The codes are those of metres and microns."""
_IN_PIXELS = b"curate: pixels"
_SCANNER = 1
_MAX_OFFSET = 2**26
_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""This matrix turns RAS into LPS, and back."""
_REVERSED = [2, 1, 0, 3]
"""This order of an affine's columns turns NIfTI's (column, row, slice) into (slice, row, column), and back."""

_GEOMETRY = (
    *("dim", "pixdim", "xyzt_units", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


@dataclass(frozen=True, eq=False)
class Header:
    fields: Any
    """This is nibabel's header without its corrections, so that its geometry can be written back as it came."""
    is_analyze: bool = False

    @staticmethod
    def read(stream: IO[bytes]) -> tuple[Header, bytes]:
        """Return the header and its extensions, and leave the stream at the first voxel."""
        block = _read_only(stream, Nifti1Header.sizeof_hdr)
        sizes = {int.from_bytes(block[:4], "little"), int.from_bytes(block[:4], "big")}
        kind: Any = next((kind for kind in (Nifti1Header, Nifti2Header) if kind.sizeof_hdr in sizes), None)
        if kind is None:
            raise InputError("it is not a NIfTI file. Check its name, or export it again.")
        header = Header._parsed(kind, block + _read_only(stream, kind.sizeof_hdr - len(block)))
        first_voxel = max(int(header.fields["vox_offset"]), kind.single_vox_offset)
        return header, _read_only(stream, first_voxel - kind.sizeof_hdr)

    @staticmethod
    @lru_cache(16)  # The masks of one case mostly share a header.
    def _parsed(kind: Any, block: bytes) -> Header:
        fields = kind(block, check=False)
        if fields["magic"] != kind.single_magic:
            raise InputError("it is an Analyze or two-file NIfTI header. Name it .hdr, and its data file .img.")
        return Header.checked(fields)

    @staticmethod
    def checked(fields: Any, is_analyze: bool = False) -> Header:
        """Return the header of these fields, after refusing sizes that are absurd."""
        dim, offset = fields["dim"], fields["vox_offset"]
        if not (1 <= dim[0] <= 7 and 0 <= offset <= _MAX_OFFSET):
            raise InputError("its header is damaged. Copy or export it again.")
        check_shape(dim[1 : dim[0] + 1])
        return Header(fields, is_analyze)

    @staticmethod
    def new(grid: Grid, channels: int = 1) -> Header:
        """Return the header of a file on this grid."""
        if max(grid.shape) >= 2**15:
            raise ExportError("NIfTI holds at most 32,767 voxels a side. Write nrrd.")
        fields, affine = Nifti1Header(endianness="<"), (_LPS @ grid.affine)[:, _REVERSED]
        fields.set_data_shape(grid.shape[::-1] if channels == 1 else (*grid.shape[::-1], 1, channels))
        fields.set_intent("none" if channels == 1 else "vector")
        fields.set_xyzt_units("mm")
        fields["descrip"] = _IN_PIXELS if grid.unit == "px" else b""
        fields.set_sform(affine, "scanner")
        fields.set_qform(affine, "scanner")
        if grid.alternative and grid.alternative.conflict:
            # With the image's two forms, the file lies on that image whichever of them a program prefers.
            fields.set_sform(affine, "aligned" if grid.alternative.preferred_by_itk else "scanner")
            fields.set_qform((_LPS @ grid.at_alternative().affine)[:, _REVERSED], "scanner")
            return Header(fields)
        header = Header(fields)
        # A qform cannot hold shear, and a wrong one would mislead the readers that prefer it.
        fields["qform_code"] = header._forms_agree()
        return header

    def with_volumes(self, count: int) -> Header:
        """Return the header with this many volumes. Its shape is kept if it has as many already."""
        if count == self.volumes:
            return self
        fields = self.fields.copy()
        fields["dim"][:5] = 3 if count == 1 else 4, *self.shape[::-1], count
        fields["dim"][5:] = 1
        fields["intent_code"] = 0
        return Header(fields)

    def write(self, stream: IO[bytes], dtype: np.dtype[Any]) -> None:
        """Write all that comes before the first voxel, for unscaled values of this type.

        Only the geometry is taken from this header, since any other field of a rater's file may name the patient.
        """
        fields = type(self.fields)(endianness=self.fields.endianness)
        for name in _GEOMETRY:
            fields[name] = self.fields[name]
        if self.fields["descrip"] == _IN_PIXELS:
            fields["descrip"] = _IN_PIXELS
        intent = self.fields.get_intent()[0]
        if intent == "vector" or (intent == "label" and dtype.kind != "f"):
            fields.set_intent(intent)
        fields.set_data_dtype(dtype)
        fields.set_data_offset(fields.single_vox_offset)
        fields.set_slope_inter(1, 0)
        fields.write_to(stream)

    @property
    def shape(self) -> Triple:
        columns, rows, slices = self._sides[:3]
        return slices, rows, columns

    @property
    def volumes(self) -> int:
        return math.prod(self._sides[3:])

    @property
    def is_colour_vector(self) -> bool:
        """Whether its volumes are red, green and blue: three bytes a voxel, on the fifth axis and not that of time."""
        return self.volumes == 3 and self._sides[3] == 1 and self._voxel == np.uint8

    @property
    def colours(self) -> int:
        return len(self._voxel.names or "L")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of one channel of a voxel."""
        return self._voxel[0] if self._voxel.names else self._voxel

    def real(self, stored: Array) -> Array:
        """Return stored values scaled, in the machine's byte order, and as integers where the scaling keeps them so."""
        slope, intercept = float(self.fields["scl_slope"]), float(self.fields["scl_inter"])
        intercept = intercept if math.isfinite(intercept) else 0
        if not math.isfinite(slope) or slope == 0 or (slope, intercept) == (1, 0) or self.colours > 1:
            return stored.astype(stored.dtype.newbyteorder("="), copy=False)
        if slope == 1 and stored.dtype.kind != "f" and stored.itemsize <= 2 and intercept in range(-(2**16), 2**16):
            return stored.astype(np.int32) + int(intercept)
        return np.asarray(stored.astype(np.float32) * slope + intercept)

    @cached_property
    def grid(self) -> Grid:
        """The grid by the sform, or else the qform, with the place at which other programs may take it to lie."""
        fields = self.fields
        has_sform, has_qform = fields["sform_code"] > 0, fields["qform_code"] > 0
        at_origin = _LPS @ np.diag([*self._spacing, 1])
        other, conflict = None, ""
        if has_sform:
            affine = fields.get_sform()
            if has_qform and not self._forms_agree():
                other, conflict = self._qform(), "qform and sform disagree"
            elif self.is_analyze:
                other = at_origin
        elif has_qform:
            affine = self._qform()
        else:
            # ITK puts such a file at the origin, and nibabel around it.
            affine, other = at_origin, shape_zoom_affine(self.shape[::-1], self._spacing)

        unit = _MILLIMETRES.get(int(fields["xyzt_units"]) & 7, 1.0)
        grid = in_millimetres(self._grid_of(affine), unit)
        if other is not None and np.isfinite(other).all() and (conflict or unit == 1):
            transform = in_millimetres(self._grid_of(other), unit).affine @ np.linalg.inv(grid.affine)
            # ITK goes by the qform, unless the sform is in the scanner's coordinates.
            by_itk = has_sform and fields["sform_code"] != _SCANNER
            grid = replace(grid, alternative=Alternative(transform, conflict, bool(by_itk)))
        return replace(grid, unit="px") if fields["descrip"] == _IN_PIXELS else grid

    def _grid_of(self, ras: Array) -> Grid:
        """Return the grid of one of NIfTI's matrices. That of a single slice may lack its third column."""
        affine = _LPS @ ras
        if self.shape[0] == 1 and not affine[:3, 2].any():
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
        return Grid.from_affine(self.shape, affine[:, _REVERSED])

    @cached_property
    def notes(self) -> tuple[str, ...]:
        stated = [self.fields[name] > 0 for name in ("sform_code", "qform_code")]
        if not any(stated):
            return ("It states no orientation, so it was placed at the origin with its axes along L, P and S.",)
        if all(stated) and not self._forms_agree():
            return ("Its qform and sform disagree; the sform was used, unless only the qform fits the image.",)
        return ()

    @cached_property
    def _voxel(self) -> np.dtype[Any]:
        code = int(self.fields["datatype"])
        try:
            voxel: np.dtype[Any] = self.fields.get_data_dtype()
        except KeyError:
            voxel = np.dtype("V")
        if not voxel.names and (voxel.kind not in "iuf" or voxel.itemsize > 8):
            raise InputError(f"its voxels are of NIfTI type {code}, not integers or real numbers. Export it again.")
        return voxel

    @cached_property
    def _sides(self) -> list[int]:
        dim = self.fields["dim"].tolist()
        return [*dim[1 : dim[0] + 1], 1, 1]

    @property
    def _spacing(self) -> Array:
        spacing = np.abs(self.fields["pixdim"][1:4].astype(float))
        return np.where(spacing > 0, spacing, 1.0)

    def _qform(self) -> Array:
        """Return the qform's matrix.

        nibabel refuses what nifti1_io mends: a qfac of 0, a spacing not above 0, and a quaternion that was rounded too
        long.
        """
        mended = self.fields.copy()
        mended["pixdim"][:4] = -1 if mended["pixdim"][0] < 0 else 1, *self._spacing
        parts = ("quatern_b", "quatern_c", "quatern_d")
        length = max(1, math.hypot(*(mended[part] for part in parts)))
        for part in parts:
            mended[part] = mended[part] / length
        mended.quaternion_threshold = Nifti1Header.quaternion_threshold
        return np.asarray(mended.get_qform())

    def _forms_agree(self) -> bool:
        """Return whether the qform and the sform put every corner of the volume at the same place."""
        corners = np.vstack([np.indices((2, 2, 2)).reshape(3, -1) * np.subtract(self.shape[::-1], 1)[:, None], [1] * 8])
        gap = np.abs((self.fields.get_sform() - self._qform()) @ corners).max()
        return bool(gap <= TOLERANCE * self._spacing.min())


def label_table(extensions: bytes, drawn: Collection[int]) -> dict[int, Structure]:
    """Return by value the structures that TotalSegmentator or Connectome Workbench listed in a header's extensions."""
    table = re.search(rb"(?s)<LabelTable>.*?</LabelTable>", extensions)
    found = {}
    for label in ElementTree.fromstring(table[0]).iter("Label") if table else ():
        if value := int(label.attrib["Key"]):
            colour = triple(round(255 * float(label.attrib[part])) for part in ("Red", "Green", "Blue"))
            found[value] = Structure((label.text or "").strip(), value, colour)
    # A script that saves one organ as 0 and 1 often copies the header, and with it the name of another organ.
    return {} if set(drawn) in ({1}, {255}) and len(found) > 1 else found


def _read_only(stream: Any, count: int) -> bytes:
    """Read so many bytes. A plain `read` would fill its buffer, and so inflate voxels that may never be needed."""
    block: bytes = stream.read1(count)
    return block + stream.read(count - len(block)) if len(block) < count else block
