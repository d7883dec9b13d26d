"""Volumes through SimpleITK. Each format checks its own files first, since ITK trusts what a header says."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import SimpleITK as sitk

from curate.errors import InputError
from curate.formats import Segmentation, Source, Written, read_image
from curate.grid import Array, Box, Grid, check_shape
from curate.mask import Patch
from curate.model import Image
from curate_adapters.complaints import overheard
from curate_adapters.labelmaps import reading, writing
from curate_adapters.labelmaps.sidecar import Sidecar

_UNIT = "curate_unit"

sitk.ProcessObject.SetGlobalWarningDisplay(False)


@dataclass(frozen=True)
class Kind:
    """One format, as the functions of an adapter."""

    name: str
    title: str
    suffixes: tuple[str, ...]
    io: str
    data_file: Callable[[Path], Path]
    """The file that holds a header's voxels."""
    verify_written: Callable[[Path, int], None]
    """Refuse a file that ITK has just written, unless it holds this many bytes of voxels."""
    verify: Callable[[Path, int], None] = lambda path, size: None
    """Refuse a file that does not hold this many bytes of voxels, where ITK would not."""
    described: Callable[[File], Segmentation | None] = lambda file: None
    """The segments of a file whose header lists them."""
    millimetres: Callable[[Path], float] = lambda path: 1.0
    """The file's unit of length, which ITK ignores."""

    def data_files(self, source: Source) -> list[Path]:
        """The files beside the header that reading it depends on."""
        return [data for path in source.files if (data := self.data_file(path)) != path]

    def read(self, source: Source, image: Source | None) -> Segmentation:
        file = File(self, reading.only_file(source))
        if described := self.described(file):
            # Slicer crops to what is drawn, and saves a stand-in voxel when nothing is.
            is_blank = not any(segment.mask for segment in described.segments)
            return replace(described, grid=read_image(image).grid) if image and is_blank else described
        reading.check_one_volume(file.channels)
        kept = Sidecar.beside(file.path)
        masks = reading.volume_masks(file.patches(0), file.grid.box, source.options, kept.structures)
        return Segmentation(file.grid, kept.segments(masks), kept.creator)

    def read_image(self, source: Source) -> Image:
        path = reading.only_file(source)

        def pixels(box: Box) -> Array:
            file = File(self, path)
            return file.voxels[box.slices].copy()

        return Image(File(self, path).grid, pixels)

    def write(self, segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
        writing.check_disjoint(segmentation.segments)
        segmentation, lent = self.arranged(segmentation, like)
        volume = writing.Volume(segmentation)
        path = writing.with_suffix(stem, *self.suffixes)
        self.save(path, volume.on(segmentation.grid.box)[..., None], segmentation.grid, lent)
        return volume.written(self.name, path)

    def write_image(self, image: Image, stem: Path) -> Source:
        writing.check_regular(image.grid, self.title)
        path = writing.with_suffix(stem, *self.suffixes)
        self.save(path, writing.storable(image.read(image.grid.box)), image.grid)
        return Source(self.name, (path,))

    def arranged(self, segmentation: Segmentation, like: Source | None) -> tuple[Segmentation, File | None]:
        """The segmentation as `like` stores it, and that file, if it has the same voxels."""
        writing.check_regular(segmentation.grid, self.title)
        if like and (moved := writing.stored_as(segmentation, (lent := File(self, like.files[0])).grid)):
            plain = lent.channels == lent.header.GetNumberOfComponents() and self.millimetres(lent.path) == 1
            return moved, lent if plain else None
        return segmentation, None

    def save(
        self, path: Path, voxels: Array, grid: Grid, lent: File | None = None, fields: Mapping[str, str] | None = None
    ) -> None:
        """Store (slice, row, column, channel) voxels."""
        if lent:
            shape = lent.header.GetSize()[::-1]
            origin, spacing, direction = lent.header.GetOrigin(), lent.header.GetSpacing(), lent.header.GetDirection()
        else:
            shape, origin, spacing = grid.shape, grid.positions[0].tolist(), grid.spacing[::-1]
            direction = (grid.steps[::-1].T / spacing).ravel().tolist()
        vector = voxels.shape[3] > 1
        image = sitk.GetImageFromArray(voxels.reshape(*shape, *voxels.shape[3:] * vector), isVector=vector)
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
        for name, value in {**(fields or {}), **({_UNIT: "px"} if grid.unit == "px" else {})}.items():
            image.SetMetaData(name, value.encode(errors="replace").decode())
        # ITK picks the variant from the suffix, and knows it only in lower case.
        lower = path.with_suffix(path.suffix.lower())
        name = _name(lower)
        try:
            with overheard():
                sitk.WriteImage(image, name, useCompression=True, compressionLevel=1, imageIO=self.io)
            # ITK may report success on a full disk.
            self.verify_written(lower, File(self, lower).size)
        except (InputError, RuntimeError) as error:
            raise OSError(f"{path}: it could not be written whole. Is the disk full, or read-only?") from error
        lower.replace(path)


class File:
    """A file whose header has been read and checked."""

    def __init__(self, kind: Kind, path: Path) -> None:
        self.kind, self.path = kind, path
        data = kind.data_file(path)
        self.header = sitk.ImageFileReader()
        self.header.SetImageIO(kind.io)
        self.header.SetFileName(_name(path))
        with overheard():
            self.header.ReadImageInformation()
        sides = (*self.header.GetSize(), 1, 1)
        self.shape = sides[2::-1]
        self.channels = math.prod(sides[3:]) * self.header.GetNumberOfComponents()
        check_shape((*self.shape, self.channels) if self.channels > 1 else self.shape)
        one = sitk.Image([1, 1], self.header.GetPixelID())
        self.size = math.prod(self.shape) * self.channels * one.GetSizeOfPixelComponent()
        # Text stores a zero of any type in two bytes, which is well within the ratio.
        reading.check_length(self.size, data, compressed=True)

    @cached_property
    def fields(self) -> dict[str, str]:
        names = filter(str.isascii, self.header.GetMetaDataKeys())
        return {name: self.header.GetMetaData(name).encode(errors="replace").decode() for name in names}

    @cached_property
    def grid(self) -> Grid:
        dimension, affine = self.header.GetDimension(), np.eye(4)
        axes = np.reshape(self.header.GetDirection(), (dimension, dimension)) * self.header.GetSpacing()
        kept = min(dimension, 3)
        affine[:kept, :kept], affine[:kept, 3] = axes[:3, :3], self.header.GetOrigin()[:3]
        affine[:3] *= self.kind.millimetres(self.path)
        grid = Grid.from_affine(self.shape, affine[:, [2, 1, 0, 3]])
        return replace(grid, unit="px") if self.fields.get(_UNIT) == "px" else grid

    @cached_property
    def voxels(self) -> Array:
        """(slice, row, column, channel), in ITK's own memory: valid only as long as this object is."""
        self.kind.verify(self.path, self.size)
        with overheard():
            self._image: Any = self.header.Execute()
        stored = sitk.GetArrayViewFromImage(self._image).reshape(-1, *self.shape, self.header.GetNumberOfComponents())
        return np.moveaxis(np.asarray(stored), 0, 3).reshape(*self.shape, self.channels)

    def patches(self, channel: int) -> Iterator[Patch]:
        for slab in reading.slabs(self.grid.box):
            yield reading.cropped(np.ascontiguousarray(self.voxels[slab.slices[0], :, :, channel]), slab.start[0])


def _name(path: Path) -> str:
    # SimpleITK ends the process on text that is not Unicode.
    if str(path).encode(errors="replace").decode() != str(path):
        raise InputError("its path is not valid UTF-8, which ITK needs. Rename it.")
    return str(path)


def beside(header: Path, name: bytes) -> Path:
    """The one data file that a header names, which must lie in or below the header's folder."""
    text = name.decode(errors="replace").strip()
    if text.startswith("LIST") or "%" in text:
        raise InputError("its voxels are spread over several files. Save it as one file.")
    if PureWindowsPath(text).anchor or ".." in PureWindowsPath(text).parts or text[:1] in ("", "~") or text == "-":
        raise InputError(f"its header points outside its folder, to '{text}'. Save it as one file.")
    if not (header.parent / text).is_file():
        raise InputError(f"its data file '{text}' is missing. Put that beside it.")
    return header.parent / text
