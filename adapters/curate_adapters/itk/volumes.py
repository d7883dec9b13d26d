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
from curate_adapters.labelmaps import painting, splitting
from curate_adapters.labelmaps.sidecar import Sidecar
from curate_adapters.native_errors import capture_native_stderr

_UNIT = "curate_unit"

sitk.ProcessObject.SetGlobalWarningDisplay(False)


@dataclass(frozen=True)
class ItkFormat:
    """One format that ITK reads, whose methods are the functions of its adapter."""

    name: str
    title: str
    suffixes: tuple[str, ...]
    io: str
    """ITK's reader and writer for the format has this name."""
    data_file: Callable[[Path], Path]
    """It returns the file that holds a header's voxels."""
    verify_written: Callable[[Path, int], None]
    """It refuses a file that ITK has just written, unless that holds this many bytes of voxels."""
    verify: Callable[[Path, int], None] = lambda path, size: None
    """It refuses a file that does not hold this many bytes of voxels, where ITK would not."""
    described: Callable[[ItkFile], Segmentation | None] = lambda file: None
    """It returns the segments of a file whose header lists them."""
    millimetres: Callable[[Path], float] = lambda path: 1.0
    """The file's unit of length, which ITK ignores."""

    def data_files(self, source: Source) -> list[Path]:
        """Return the files beside the header that reading it depends on."""
        return [data for path in source.files if (data := self.data_file(path)) != path]

    def read(self, source: Source, image: Source | None) -> Segmentation:
        file = ItkFile(self, splitting.only_file(source))
        if described := self.described(file):
            # Slicer crops to what is drawn, and saves a stand-in voxel when nothing is.
            is_blank = not any(segment.mask for segment in described.segments)
            return replace(described, grid=read_image(image).grid) if image and is_blank else described
        splitting.check_one_volume(file.channels)
        sidecar = Sidecar.beside(file.path)
        masks = splitting.volume_masks(file.patches(0), file.grid.box, source.options, sidecar.structures)
        return Segmentation(file.grid, sidecar.segments(masks), sidecar.creator)

    def read_image(self, source: Source) -> Image:
        path = splitting.only_file(source)

        def pixels(box: Box) -> Array:
            file = ItkFile(self, path)
            return file.voxels[box.slices].copy()

        return Image(ItkFile(self, path).grid, pixels)

    def write(self, segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
        painting.check_disjoint(segmentation.segments)
        segmentation, lent = self.arranged(segmentation, like)
        volume = painting.LabelVolume(segmentation)
        path = painting.output_path(stem, *self.suffixes)
        self.save(path, volume.on(segmentation.grid.box)[..., None], segmentation.grid, lent)
        return volume.written(self.name, path)

    def write_image(self, image: Image, stem: Path) -> Source:
        painting.check_regular(image.grid, self.title)
        path = painting.output_path(stem, *self.suffixes)
        self.save(path, painting.storable(image.read(image.grid.box)), image.grid)
        return Source(self.name, (path,))

    def arranged(self, segmentation: Segmentation, like: Source | None) -> tuple[Segmentation, ItkFile | None]:
        """Return the segmentation as `like` stores it, and that file if its header can be used again."""
        painting.check_regular(segmentation.grid, self.title)
        if like and (moved := painting.in_voxel_order_of(segmentation, (lent := ItkFile(self, like.files[0])).grid)):
            plain = lent.channels == lent.header.GetNumberOfComponents() and self.millimetres(lent.path) == 1
            return moved, lent if plain else None
        return segmentation, None

    def save(
        self,
        path: Path,
        voxels: Array,
        grid: Grid,
        lent: ItkFile | None = None,
        fields: Mapping[str, str] | None = None,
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
            with capture_native_stderr():
                sitk.WriteImage(image, name, useCompression=True, compressionLevel=1, imageIO=self.io)
            # ITK may report success on a full disk.
            self.verify_written(lower, ItkFile(self, lower).size)
        except (InputError, RuntimeError) as error:
            raise OSError(f"{path}: it could not be written whole. Is the disk full, or read-only?") from error
        lower.replace(path)


class ItkFile:
    """A file whose header has been read and checked."""

    def __init__(self, itk_format: ItkFormat, path: Path) -> None:
        self.itk_format, self.path = itk_format, path
        data = itk_format.data_file(path)
        self.header = sitk.ImageFileReader()
        self.header.SetImageIO(itk_format.io)
        self.header.SetFileName(_name(path))
        with capture_native_stderr():
            self.header.ReadImageInformation()
        sides = (*self.header.GetSize(), 1, 1)
        self.shape = sides[2::-1]
        self.channels = math.prod(sides[3:]) * self.header.GetNumberOfComponents()
        check_shape((*self.shape, self.channels) if self.channels > 1 else self.shape)
        one = sitk.Image([1, 1], self.header.GetPixelID())
        self.size = math.prod(self.shape) * self.channels * one.GetSizeOfPixelComponent()
        # Text stores a zero of any type in two bytes, which is well within the ratio.
        splitting.check_length(self.size, data, compressed=True)

    @cached_property
    def fields(self) -> dict[str, str]:
        names = filter(str.isascii, self.header.GetMetaDataKeys())
        return {name: self.header.GetMetaData(name).encode(errors="replace").decode() for name in names}

    @cached_property
    def grid(self) -> Grid:
        dimension, affine = self.header.GetDimension(), np.eye(4)
        axes = np.reshape(self.header.GetDirection(), (dimension, dimension)) * self.header.GetSpacing()
        count = min(dimension, 3)
        affine[:count, :count], affine[:count, 3] = axes[:3, :3], self.header.GetOrigin()[:3]
        affine[:3] *= self.itk_format.millimetres(self.path)
        grid = Grid.from_affine(self.shape, affine[:, [2, 1, 0, 3]])
        return replace(grid, unit="px") if self.fields.get(_UNIT) == "px" else grid

    @cached_property
    def voxels(self) -> Array:
        """The voxels as (slice, row, column, channel).

        They lie in ITK's memory, and last only as long as this object.
        """
        self.itk_format.verify(self.path, self.size)
        with capture_native_stderr():
            self._image: Any = self.header.Execute()
        stored = sitk.GetArrayViewFromImage(self._image).reshape(-1, *self.shape, self.header.GetNumberOfComponents())
        return np.moveaxis(np.asarray(stored), 0, 3).reshape(*self.shape, self.channels)

    def patches(self, channel: int) -> Iterator[Patch]:
        """Yield one channel a few slices at a time, each cut down to what is drawn."""
        for slab in splitting.slabs(self.grid.box):
            yield splitting.cropped(np.ascontiguousarray(self.voxels[slab.slices[0], :, :, channel]), slab.start[0])


def _name(path: Path) -> str:
    """Return a path as text for SimpleITK, which ends the process on text that is not Unicode."""
    if str(path).encode(errors="replace").decode() != str(path):
        raise InputError("its path is not valid UTF-8, which ITK needs. Rename it.")
    return str(path)


def data_file_beside(header: Path, name: bytes) -> Path:
    """Return the one data file that a header names, which must lie in or below the header's folder."""
    text = name.decode(errors="replace").strip()
    if text.startswith("LIST") or "%" in text:
        raise InputError("its voxels are spread over several files. Save it as one file.")
    if PureWindowsPath(text).anchor or ".." in PureWindowsPath(text).parts or text[:1] in ("", "~") or text == "-":
        raise InputError(f"its header points outside its folder, to '{text}'. Save it as one file.")
    if not (header.parent / text).is_file():
        raise InputError(f"its data file '{text}' is missing. Put that beside it.")
    return header.parent / text
