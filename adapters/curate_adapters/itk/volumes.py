"""Volumes through SimpleITK. Each format checks its own files first, since ITK trusts what a header says."""

import math
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar

import numpy as np
import SimpleITK as sitk

from curate.errors import InputError
from curate.formats import Segmentation, Source, Written, format_named
from curate.grid import Array, Grid, check_shape
from curate.mask import Mask
from curate.model import Image
from curate_adapters.files import cached_by_file, capture_native_stderr, check_length, only_file, output_path
from curate_adapters.labelmaps import painting, splitting, streams
from curate_adapters.labelmaps.channels import ChannelLayout, labels_of_channels
from curate_adapters.labelmaps.sidecar import Sidecar
from curate_adapters.labelmaps.units import NO_UNIT, in_millimetres, millimetres_in

_UNIT = "curate_unit"

sitk.ProcessObject.SetGlobalWarningDisplay(False)


class ItkFile:
    """A file whose header has been read and checked. A format is a subclass, whose class methods are its adapter."""

    name: ClassVar[str]
    io: ClassVar[str]
    """ITK's reader and writer for the format has this name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header_text, self.data = self.find_header(path)
        self.header = sitk.ImageFileReader()
        self.header.SetImageIO(self.io)
        with self._shown_to_itk():
            self.header.ReadImageInformation()
        sides = (*self.header.GetSize(), 1, 1)
        self.shape = sides[2::-1]
        self.channels = math.prod(sides[3:]) * self.header.GetNumberOfComponents()
        self.is_colour = self.header.GetNumberOfComponents() == 3 and self.header.GetPixelID() == sitk.sitkVectorUInt8
        check_shape((*self.shape, self.channels) if self.channels > 1 else self.shape)
        one = sitk.Image([1, 1], self.header.GetPixelID())
        self.dtype = sitk.GetArrayViewFromImage(one).dtype
        self.size = math.prod(self.shape) * self.channels * one.GetSizeOfPixelComponent()
        # Text stores a zero of any type in two bytes, which is well within the ratio.
        check_length(self.size, self.data, compressed=True)

    @staticmethod
    def find_header(path: Path) -> tuple[bytes, Path]:
        """Return the header, if the format writes it as text, and the file that holds the voxels."""
        raise NotImplementedError

    def mended_header(self) -> bytes:
        """Return the header with its geometry restated, where ITK would misread or refuse it."""
        return self.header_text

    def millimetres(self) -> Sequence[float]:
        """Return the length of the header's unit along each axis of the world. ITK ignores units."""
        return 1, 1, 1

    def verify(self) -> None:
        """Refuse a file that does not hold all its voxels, where ITK would not."""

    def verify_written(self) -> None:
        """Refuse a file that ITK has just written, unless it is whole."""
        self.verify()

    @contextmanager
    def _shown_to_itk(self) -> Iterator[None]:
        """Point the reader at the file, or at a temporary copy if its header must be mended."""
        mended = self.mended_header()
        with capture_native_stderr(), ExitStack() as cleanup:
            shown = self.path
            if mended != self.header_text:
                shown = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), self.path.name)
                with self.path.open("rb") as original, shown.open("wb") as copy:
                    copy.write(mended)
                    original.seek(len(self.header_text))
                    shutil.copyfileobj(original, copy)
                if self.data != self.path:
                    data = shown.parent / self.data.relative_to(self.path.parent)
                    data.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(self.data, data)
            self.header.SetFileName(_name(shown))
            yield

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
        grid = Grid.from_affine(self.shape, affine[:, [2, 1, 0, 3]])
        grid = in_millimetres(grid, self.millimetres())
        return replace(grid, unit="px") if self.fields.get(_UNIT) == "px" else grid

    def voxels(self) -> Array:
        """Return the voxels as (slice, row, column, channel), in ITK's own memory."""
        self.verify()
        with self._shown_to_itk():
            stored: Array = sitk.GetArrayViewFromImage(self.header.Execute())
        stored = stored.reshape(-1, *self.shape, self.header.GetNumberOfComponents())
        return np.moveaxis(stored, 0, 3).reshape(*self.shape, self.channels)

    def slabs(self) -> Iterator[Iterator[tuple[int, Array]]]:
        """Yield each channel as runs of a few slices, each with the index of its first."""
        for values in np.moveaxis(self.voxels(), 3, 0):
            yield ((box.start[0], np.ascontiguousarray(values[box.slices])) for box in streams.slabs(self.shape))

    def masks(self, options: Mapping[str, Any], known: Collection[int]) -> list[dict[int, Mask]]:
        """Return the mask of each value in each channel."""
        channels = []
        for slabs in self.slabs():
            drawn = (splitting.cropped(values, first) for first, values in slabs if not streams.is_blank(values))
            channels.append(splitting.volume_masks(drawn, self.grid.box, options, known))
        return channels

    def content(self, options: Mapping[str, Any], image: Source | None) -> Segmentation:
        sidecar = Sidecar.beside(self.path)
        masks, layout = labels_of_channels(self.masks(options, sidecar.structures), self.grid.box, sidecar)
        return Segmentation(self.grid, sidecar.segments(masks), sidecar.creator, notes=layout.notes)

    @classmethod
    @cached_by_file(4)
    def _cached(cls, path: Path) -> ItkFile:
        """Return a file for its header, which writing a mask asks about several times."""
        return cls(path)

    @classmethod
    def _layout(cls, source: Source) -> ChannelLayout:
        file = cls._cached(source.files[0])
        if file.channels == 1:
            return ChannelLayout()
        sidecar = Sidecar.beside(file.path)
        return labels_of_channels(file.masks(source.options, sidecar.structures), file.grid.box, sidecar)[1]

    @classmethod
    def has_channels(cls, source: Source) -> bool:
        return cls._layout(source).count > 1

    @classmethod
    def data_files(cls, source: Source) -> list[Path]:
        return [data for path in source.files if (data := cls.find_header(path)[1]) != path]

    @classmethod
    def read(cls, source: Source, image: Source | None) -> Segmentation:
        return cls(only_file(source)).content(source.options, image)

    @classmethod
    def read_image(cls, source: Source) -> Image:
        file = cls._cached(only_file(source))
        volumes = file.channels // 3 if file.is_colour else file.channels
        return Image(file.grid, lambda box: cls(file.path).voxels()[box.slices].copy(), volumes=volumes)

    @classmethod
    def write(cls, segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
        segmentation, lent = cls.arranged(segmentation, like)
        volume = painting.LabelVolume(segmentation, cls._layout(like) if like else None)
        path = output_path(stem, *format_named(cls.name).suffixes)
        cls.save_labels(path, volume, lent)
        return volume.written(cls.name, path)

    @classmethod
    def write_image(cls, image: Image, stem: Path) -> Source:
        painting.check_regular(image.grid, cls.name, instead="dicom or tiff")
        path = output_path(stem, *format_named(cls.name).suffixes)
        cls.save(path, painting.storable(image.read(image.grid.box)), image.grid, None, {})
        return Source(cls.name, (path,))

    @classmethod
    def arranged(cls, segmentation: Segmentation, like: Source | None) -> tuple[Segmentation, ItkFile | None]:
        """Return the segmentation as `like` stores it, and that file if its geometry can be used again as it is."""
        painting.check_regular(segmentation.grid, cls.name)
        model = cls._cached(like.files[0]) if like else None
        moved = model and painting.in_voxel_order_of(segmentation, model.grid)
        if not (model and moved):
            return segmentation, None
        has_extra_axis = model.channels > model.header.GetNumberOfComponents()
        has_other_unit = model.grid.alternative is not None
        return moved, None if has_extra_axis or has_other_unit else model

    @classmethod
    def save_labels(cls, path: Path, volume: painting.LabelVolume, lent: ItkFile | None) -> None:
        grid = volume.segmentation.grid
        channels = [volume.on(grid.box, channel) for channel in range(volume.layout.count)]
        cls.save(path, np.stack(channels, axis=3) if len(channels) > 1 else channels[0][..., None], grid, lent, {})

    @classmethod
    def save(cls, path: Path, voxels: Array, grid: Grid, lent: ItkFile | None, fields: Mapping[str, str]) -> None:
        """Store (slice, row, column, channel) voxels, with the geometry of `lent` if there is such a file."""
        if lent:
            shape = (1, 1, *voxels.shape[:3])[-lent.header.GetDimension() :]
            origin, spacing, direction = lent.header.GetOrigin(), lent.header.GetSpacing(), lent.header.GetDirection()
        else:
            shape, origin, spacing = voxels.shape[:3], grid.positions[0].tolist(), grid.spacing[::-1]
            direction = (grid.steps[::-1].T / spacing).ravel().tolist()
        is_vector = voxels.shape[3] > 1
        image = sitk.GetImageFromArray(voxels.reshape((*shape, -1) if is_vector else shape), isVector=is_vector)
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
        for name, value in {**fields, **({_UNIT: "px"} if grid.unit == "px" else {})}.items():
            image.SetMetaData(name, value.encode(errors="replace").decode())
        # ITK picks the variant from the suffix, and knows it only in lower case.
        lower = path.with_suffix(path.suffix.lower())
        name = _name(lower)
        try:
            with capture_native_stderr():
                sitk.WriteImage(image, name, useCompression=True, compressionLevel=1, imageIO=cls.io)
            # ITK may report success on a full disk.
            cls(lower).verify_written()
        except (InputError, RuntimeError) as error:
            raise OSError(f"{path}: it could not be written whole. Is the disk full, or read-only?") from error
        lower.replace(path)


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


def unit_length(name: bytes) -> float:
    """Return how many millimetres the unit in a header has. If it names none, that is 1."""
    unit = name.decode(errors="replace").strip().replace("\ufffdm", "um")  # The micro sign may be in Latin-1.
    length = 1.0 if unit.casefold() in NO_UNIT else millimetres_in(unit)
    if length is None:
        raise InputError(f"its unit '{unit[:20]}' is no known unit of length. Save it in mm, cm, m, um or nm.")
    return length


def with_decimal_points(numbers: re.Match[bytes]) -> bytes:
    """Return a line of numbers between spaces, with each decimal comma as a point."""
    return re.sub(rb"(?<=[ \t=])([-+]?\d+),(?=[\deE+-]+(?:\s|$))", rb"\1.", numbers[0])
