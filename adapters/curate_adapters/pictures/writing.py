"""Writing masks and images as pictures: one file, one file of many pages, or a folder of slices."""

import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from curate.errors import ExportError
from curate.formats import Segment, Segmentation, Source, Written, format_named
from curate.grid import Array, Box, Grid
from curate.mask import Mask, Patch
from curate.model import Image
from curate_adapters.files import output_path
from curate_adapters.labelmaps import painting
from curate_adapters.labelmaps.sidecar import COLOUR, Sidecar, keys, needs_sidecar
from curate_adapters.labelmaps.splitting import FEW_LABELS
from curate_adapters.pictures import antialiasing
from curate_adapters.pictures.files import Picture, Pictures
from curate_adapters.pictures.masks import read_channels
from curate_adapters.pictures.microscopy import imagej_options
from curate_adapters.pictures.outlines import looks_like_outline
from curate_adapters.pictures.values import Plane, colours_of, decode, implied, may_be_white, palette_of, value_of

_SAVING: dict[str, dict[str, Any]] = {"png": {"compress_level": 3}, "tiff": {"compression": "tiff_adobe_deflate"}}
_GREY_TYPES = {"png": ["u1", "u2"], "tiff": ["u1", "u2", "i4", "f4"]}


@dataclass(frozen=True, eq=False)
class Appearance:
    """The pixels that stand for the background and for each segment."""

    values: Sequence[int]
    """Each segment reads back as this value."""
    pixels: Array
    """This is what is stored for the background, and then for each segment."""
    background: int = 0
    sample: Picture | None = None
    """This page lends its palette and its transparent colour."""
    colours: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    """This is the palette, if its indices are labels."""

    @staticmethod
    def grey(values: Sequence[int]) -> Appearance:
        return Appearance(values, np.array([0, *values], painting.label_type(values)))

    def picture(self, numbers: Array) -> Picture:
        """Return the picture of an array that holds 0 for the background and n for the nth segment."""
        picture = PIL.Image.fromarray(np.take(self.pixels, numbers, axis=0))
        if self.sample and self.sample.mode == "P":
            picture.putpalette(self.sample.getpalette() or ())
        if self.sample and "transparency" in self.sample.info:
            picture.info["transparency"] = self.sample.info["transparency"]
        return picture


def write(name: str, segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    """Write masks in the format of this name, with a sidecar if the pictures alone would not read back the same."""
    model = Pictures(like) if like else None
    if model:
        segmentation = painting.in_voxel_order_of(segmentation, model.grid) or segmentation
        if model.channels > 1:
            if len(segmentation.segments) > 1:
                return _write_channels(segmentation, stem, model)
            model = None
    painting.check_disjoint(segmentation.segments)
    grid, segments = segmentation.grid, segmentation.segments
    if fraction := painting.fraction_of(segmentation):
        appearance = Appearance.grey([255])
        pages = (_grey_levels(fraction, box) for box in _slices(grid))
    else:
        appearance = _appearance(segments, model)
        numbers = range(1, len(segments) + 1)
        dtype = painting.label_type(numbers)
        pages = (appearance.picture(painting.painted(segments, numbers, box, dtype)[0]) for box in _slices(grid))
    paths = _save(name, pages, grid, stem, model)
    bare = [implied(value, appearance.colours) for value in appearance.values]
    has_more_to_say = grid.unit == "mm" or needs_sidecar(segmentation, bare)
    if has_more_to_say or (not fraction and _could_be_misread(segmentation, appearance)):
        Sidecar.of(segmentation, appearance.values, grid, appearance.background).write(paths[0])
    options: dict[str, Any] = {}
    if fraction:
        options["threshold"] = 128
    elif appearance.background:
        options["invert"] = True
    return Written(Source(name, paths, options), keys(appearance.values))


def _write_channels(segmentation: Segmentation, stem: Path, like: Pictures) -> Written:
    """Write one TIFF with a channel for each structure, as ImageJ does."""
    grid, volume = segmentation.grid, painting.LabelVolume(segmentation, read_channels(like)[1])
    count = volume.layout.count
    pages = (PIL.Image.fromarray(volume.on(box, channel)[0] * 255) for box in _slices(grid) for channel in range(count))
    path = output_path(stem, *format_named("tiff").suffixes)
    _save_file(path, "tiff", pages, imagej_options(grid, grid.shape[0], count, like.description.unit))
    return volume.written("tiff", path, grid)


def write_image(name: str, image: Image, stem: Path) -> Source:
    """Write an image in the smallest type that holds its values exactly."""
    pixels = image.read(image.grid.box)
    grey = pixels.shape[3] == 1
    types = _GREY_TYPES[name] if grey else ["u1"]
    with np.errstate(invalid="ignore", over="ignore"):
        exact = next((dtype for dtype in types if np.array_equal(pixels.astype(dtype), pixels, equal_nan=True)), None)
    if exact is None or pixels.shape[3] not in (1, 3):
        raise ExportError(
            f"{name} cannot hold the image's values ({pixels.min():g} to {pixels.max():g}, {pixels.shape[3]} "
            "channels) exactly. Write nifti or nrrd."
        )
    pages = (PIL.Image.fromarray((plane[..., 0] if grey else plane).astype(exact)) for plane in pixels)
    paths = _save(name, pages, image.grid, stem, None)
    if image.grid.unit == "mm":
        Sidecar(grid=image.grid).write(paths[0])
    return Source(name, paths)


def _grey_levels(fraction: Patch, box: Box) -> Picture:
    """Return one slice of values from 0 to 1 as a picture of 0 to 255."""

    def levels(values: Array) -> Array:
        return np.asarray(np.rint(np.clip(values, 0, 1) * 255.0), np.uint8)

    shared = fraction.box & box
    patch = Patch(shared, levels(fraction.dense(shared)), int(levels(np.array(fraction.outside))))
    return PIL.Image.fromarray(patch.dense(box)[0])


def _appearance(segments: Sequence[Segment], like: Pictures | None) -> Appearance:
    """Return the appearance of `like` if the segments would read back from it, and plain grey otherwise."""
    values = painting.label_values(segments, 2**16 - 1)
    unlabelled = len(segments) == 1 and not segments[0].structure.label
    in_grey = Appearance.grey([255] if unlabelled else values)
    if not like or not segments:
        return in_grey
    # The sample is the first slice that has something drawn on it, or else the last.
    for page in like.pages(like.grid.box):
        sample, plane = page.picture.copy(), decode(page.picture)
        if plane.values.min() != plane.values.max():
            break
    is_white_background = like.options.get("invert") if like.sidecar.background is None else like.sidecar.background
    invert = bool(is_white_background) and not plane.transparent
    lightest = int(plane.values.max())
    white = lightest if invert and may_be_white(lightest) else 255
    colours = [value_of(segment.structure.colour or (0, 0, 0)) for segment in segments]
    by_colour = len(set(colours)) == len(colours) and min(colours) >= COLOUR and sample.mode in ("RGB", "RGBA", "P")
    if by_colour and not plane.palette and not any(segment.structure.label for segment in segments):
        values = colours
    elif unlabelled and lightest != (white if invert else 0):
        values = [lightest]
    elif len(segments) == 1 and (unlabelled or sample.mode == "1" or (invert and values[0] in (1, 255))):
        values = [1 if plane.palette else white]

    background = white if invert else 0
    shown = [background, *(0 if value == background else value for value in values)]
    appearance = Appearance(values, np.array([_pixel(value, sample, plane) for value in shown]), background, sample)
    # Reading one pixel of each value back shows whether the source's mode can hold them all.
    swatch = appearance.picture(np.arange(len(shown))[None])
    read_back = decode(swatch)
    fits = swatch.mode == sample.mode and read_back.values[0].tolist() == shown
    if sample.mode == "P":
        fits &= 3 * int(appearance.pixels.max()) < len(sample.getpalette() or ())
    if not fits or any(white < value < COLOUR for value in values if invert):
        return in_grey
    return replace(appearance, colours=read_back.palette)


def _pixel(value: int, sample: Picture, plane: Plane) -> Array:
    """Return what the sample stores for a value, or would store. The caller checks whether that reads back."""
    row, column = np.unravel_index((plane.values == value).argmax(), plane.values.shape)
    stored = np.asarray(sample.crop((int(column), int(row), int(column) + 1, int(row) + 1)))[0, 0]
    if plane.values[row, column] == value and not (plane.transparent and value and sample.mode != "P"):
        return np.asarray(stored)
    if sample.mode == "P" and not plane.palette:
        entries = [value_of(tuple(entry[:3])) if entry[3] else 0 for entry in palette_of(sample).tolist()]
        return np.array(entries.index(value) if value in entries else 0, np.uint8)
    if len(sample.getbands()) == 1:
        return np.array(value).astype(stored.dtype)
    pixel = np.array([*colours_of(np.array(value))[: 1 if sample.mode == "LA" else 3], 255], np.uint8)
    if plane.transparent:
        # Ink takes the sample's own opacity, and stays black where black is what reads as this value.
        opacity = np.asarray(sample.convert("RGBA").getchannel("A")).max() or 255
        pixel[-1] = opacity if value else 0
        if plane.values[row, column] == value:
            pixel[:-1] = stored[: len(pixel) - 1]
    return pixel[: len(sample.getbands())]


def _could_be_misread(segmentation: Segmentation, appearance: Appearance) -> bool:
    """Return whether the picture alone could be taken for inverted, outlined, anti-aliased or graded."""
    slices, rows, columns = segmentation.grid.shape
    masks = [segment.mask for segment in segmentation.segments]
    corners = np.array(list(itertools.product(range(slices), (0, rows - 1), (0, columns - 1))))
    lightest = max((value for value in appearance.values if value < COLOUR), default=0)
    light = [
        mask
        for mask, value in zip(masks, appearance.values)
        if appearance.background or value >= COLOUR or (value == lightest and may_be_white(value))
    ]
    may_blend = len(masks) > 1 and max(appearance.values) > FEW_LABELS and not appearance.colours
    return (
        len(masks) > FEW_LABELS // 2
        or any(mask.contains(corners).any() for mask in light)
        or any(map(looks_like_outline, masks))
        or (may_blend and any(map(_is_thin, masks)))
    )


def _is_thin(mask: Mask) -> bool:
    """Return whether a mask is mostly lines and specks, as the pixels of a blend are."""
    ink = mask.dense()
    return bool(np.count_nonzero(ink & antialiasing.in_blocks(ink)) < antialiasing.SOLID * mask.count)


def _slices(grid: Grid) -> Iterator[Box]:
    return (Box((index, 0, 0), (index + 1, *grid.shape[1:])) for index in range(grid.shape[0]))


def _save(name: str, pages: Iterable[Picture], grid: Grid, stem: Path, like: Pictures | None) -> tuple[Path, ...]:
    """Write the pages and return their files. Slices take the names of those of `like`, if there are as many."""
    count, like_names = grid.shape[0], [file.name for file in like.files] if like else []
    suffixes = format_named(name).suffixes
    suffix = next((own for own in suffixes if like_names and like_names[0].lower().endswith(own)), suffixes[0])
    has_suffix = stem.suffix.lower() in suffixes
    is_one_file = count == 1 or (name == "tiff" and (has_suffix or len(like_names) < 2))
    calibration = {}
    if name == "tiff":
        unit = like.description.unit if like else "mm"
        calibration = imagej_options(grid, count if is_one_file else 1, 1, unit)
    if is_one_file:
        path = output_path(stem, suffix, *suffixes)
        _save_file(path, name, pages, calibration)
        return (path,)
    has_own_names = len(set(like_names)) == len(like_names) == count
    names = like_names if has_own_names else [f"{index:04}{suffix}" for index in range(count)]
    folder = stem.with_suffix("") if has_suffix else stem
    folder.mkdir(parents=True, exist_ok=True)
    for page, file in zip(pages, names):
        _save_file(folder / file, name, [page], calibration)
    return tuple(folder / file for file in names)


def _save_file(path: Path, name: str, pages: Iterable[Picture], options: Mapping[str, Any]) -> None:
    first, *others = pages
    # Pillow's writer of many pages is not closed if the disk fails under it, so it writes to memory.
    encoded = io.BytesIO()
    first.save(encoded, name, save_all=bool(others), append_images=others, **_SAVING[name], **options)
    path.write_bytes(encoded.getbuffer())
