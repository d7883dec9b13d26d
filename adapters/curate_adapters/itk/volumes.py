"""Volumes through SimpleITK. Each format checks its own files first, since ITK trusts what a header says."""

import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import SimpleITK as sitk

from curate.errors import InputError
from curate.formats import Segmentation, Source, Written, read_image
from curate.grid import Array, Box, Grid, check_shape
from curate.mask import Mask, Patch
from curate.model import Image
from curate_adapters.labelmaps import painting, splitting, streams
from curate_adapters.labelmaps.channels import ChannelLayout, labels_of_channels
from curate_adapters.labelmaps.sidecar import Sidecar
from curate_adapters.labelmaps.units import NO_UNIT, in_millimetres, millimetres_in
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
    data_file: Callable[[Path], Path] = lambda path: path
    """It returns the file that holds a header's voxels."""
    header_text: Callable[[Path], bytes] = lambda path: b""
    """It returns the header of a format that writes it as text."""
    mend: Callable[[bytes], bytes] = lambda header: header
    """It returns a header with its geometry restated, where ITK would misread or refuse it."""
    verify_written: Callable[[Path, int], None] = lambda path, size: None
    """It refuses a file that ITK has just written, unless that holds this many bytes of voxels."""
    verify: Callable[[Path, int], None] = lambda path, size: None
    """It refuses a file that does not hold this many bytes of voxels, where ITK would not."""
    described: Callable[[ItkFile], Segmentation | None] = lambda file: None
    """It returns the segments of a file whose header lists them."""
    millimetres: Callable[[bytes], Sequence[float]] = lambda header: (1, 1, 1)
    """It returns the length of a header's unit along each axis of the world. ITK ignores units."""
    slabs: Callable[[ItkFile], Iterator[tuple[int, Array]] | None] = lambda file: None
    """It streams the voxels of a file with one channel, if they are stored plainly. ITK would hold them all."""
    refill: Callable[[Path, Sequence[int], Iterable[Array | int]], None] | None = None
    """It gives a file that ITK wrote with a single voxel these sizes and voxels, as a stream."""

    def data_files(self, source: Source) -> list[Path]:
        """Return the files beside the header that reading it depends on."""
        return [data for path in source.files if (data := self.data_file(path)) != path]

    def has_channels(self, source: Source) -> bool:
        """Return whether a mask's structures are channels. Those of a grey mask that was saved in colour are not."""
        return self._layout(source).count > 1

    def _layout(self, source: Source) -> ChannelLayout:
        path = source.files[0]
        if self.header_of(path).channels == 1:
            return ChannelLayout()
        return ItkFile(self, path).labels(source.options, Sidecar.beside(path))[1]

    def header_of(self, path: Path) -> ItkFile:
        """Return a file whose voxels will not be read. Writing a mask asks about its model's header several times."""
        status = path.stat()
        return _header_of(self, path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def read(self, source: Source, image: Source | None) -> Segmentation:
        file = ItkFile(self, splitting.only_file(source))
        if described := self.described(file):
            # Slicer crops to what is drawn, and saves a stand-in voxel when nothing is.
            is_blank = not any(segment.mask for segment in described.segments)
            return replace(described, grid=read_image(image).grid) if image and is_blank else described
        sidecar = Sidecar.beside(file.path)
        masks, layout = file.labels(source.options, sidecar)
        return Segmentation(file.grid, sidecar.segments(masks), sidecar.creator, notes=layout.notes)

    def read_image(self, source: Source) -> Image:
        path = splitting.only_file(source)

        def pixels(box: Box) -> Array:
            file = ItkFile(self, path)
            return file.voxels[box.slices].copy()

        file = self.header_of(path)
        return Image(file.grid, pixels, volumes=file.channels // 3 if file.is_colour else file.channels)

    def write(self, segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
        segmentation, lent = self.arranged(segmentation, like)
        layout = self._layout(like) if like else None
        volume, box = painting.LabelVolume(segmentation, layout), segmentation.grid.box
        path = painting.output_path(stem, *self.suffixes)
        if self.refill and volume.layout.count == 1:
            self.save(path, np.zeros((1, 1, 1, 1), volume.dtype), segmentation.grid, lent)
            sizes = lent.header.GetSize() if lent else box.shape[::-1]
            self.refill(path, sizes, volume.slabs())
        else:
            channels = [volume.on(box, channel) for channel in range(volume.layout.count)]
            voxels = np.stack(channels, axis=3) if len(channels) > 1 else channels[0][..., None]
            self.save(path, voxels, segmentation.grid, lent)
        return volume.written(self.name, path)

    def write_image(self, image: Image, stem: Path) -> Source:
        painting.check_regular(image.grid, self.title, instead="dicom or tiff")
        path = painting.output_path(stem, *self.suffixes)
        self.save(path, painting.storable(image.read(image.grid.box)), image.grid)
        return Source(self.name, (path,))

    def arranged(self, segmentation: Segmentation, like: Source | None) -> tuple[Segmentation, ItkFile | None]:
        """Return the segmentation as `like` stores it, and that file if its geometry can be used again as it is."""
        painting.check_regular(segmentation.grid, self.title)
        if like is None:
            return segmentation, None
        model = self.header_of(like.files[0])
        moved = painting.in_voxel_order_of(segmentation, model.grid)
        if moved is None:
            return segmentation, None
        has_extra_axis = model.channels > model.header.GetNumberOfComponents()
        has_other_unit = model.grid.alternative is not None
        return moved, None if has_extra_axis or has_other_unit else model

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
        self.data, self.header_text = itk_format.data_file(path), itk_format.header_text(path)
        self.header = sitk.ImageFileReader()
        self.header.SetImageIO(itk_format.io)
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
        splitting.check_length(self.size, self.data, compressed=True)

    @contextmanager
    def _shown_to_itk(self) -> Iterator[None]:
        """Point the reader at the file, or at a temporary copy if its header must be mended."""
        mended = self.itk_format.mend(self.header_text)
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
        grid = in_millimetres(grid, self.itk_format.millimetres(self.header_text))
        return replace(grid, unit="px") if self.fields.get(_UNIT) == "px" else grid

    @cached_property
    def voxels(self) -> Array:
        """The voxels as (slice, row, column, channel).

        They lie in ITK's memory, and last only as long as this object.
        """
        self.itk_format.verify(self.path, self.size)
        with self._shown_to_itk():
            self._image: Any = self.header.Execute()
        stored = sitk.GetArrayViewFromImage(self._image).reshape(-1, *self.shape, self.header.GetNumberOfComponents())
        return np.moveaxis(np.asarray(stored), 0, 3).reshape(*self.shape, self.channels)

    def patches(self, channel: int) -> Iterator[Patch]:
        """Yield one channel a few slices at a time, each cut down to what is drawn."""
        slabs = self.itk_format.slabs(self) if self.channels == 1 else None
        for first, values in slabs or (
            (slab.start[0], np.ascontiguousarray(self.voxels[slab.slices[0], :, :, channel]))
            for slab in splitting.slabs(self.grid.box)
        ):
            if not streams.is_blank(values):
                yield splitting.cropped(values, first)

    def labels(self, options: Mapping[str, Any], sidecar: Sidecar) -> tuple[dict[int, Mask], ChannelLayout]:
        """Return the mask of each label, and how the file's channels hold them."""
        channels = [
            splitting.volume_masks(self.patches(channel), self.grid.box, options, sidecar.structures)
            for channel in range(self.channels)
        ]
        return labels_of_channels(channels, self.grid.box, sidecar)


@lru_cache(maxsize=4)
def _header_of(itk_format: ItkFormat, path: Path, *state: int) -> ItkFile:
    return ItkFile(itk_format, path)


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
