"""Writing masks and images as pictures: one file, one file of many pages, or a folder of slices."""

import io
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from curate.errors import ExportError
from curate.formats import Segmentation, Source, Written, format_named
from curate.grid import Array, Box, Grid
from curate.mask import Mask, Patch
from curate.model import Image
from curate_adapters.labelmaps import painting
from curate_adapters.labelmaps.channels import ChannelLayout
from curate_adapters.labelmaps.sidecar import COLOUR, Sidecar, keys, needs_sidecar
from curate_adapters.labelmaps.splitting import FEW_LABELS
from curate_adapters.pictures import antialiasing, files
from curate_adapters.pictures.appearance import Appearance, appearance_for
from curate_adapters.pictures.files import Picture
from curate_adapters.pictures.masks import read_channels
from curate_adapters.pictures.microscopy import imagej_options
from curate_adapters.pictures.outlines import looks_like_outline
from curate_adapters.pictures.values import implied, may_be_white

_SAVING: dict[str, dict[str, Any]] = {"png": {"compress_level": 3}, "tiff": {"compression": "tiff_adobe_deflate"}}
_GREY_TYPES = {"png": ["u1", "u2"], "tiff": ["u1", "u2", "i4", "f4"]}


def write(name: str, segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    """Write masks in the format of this name, with a sidecar if the pictures alone would not read back the same."""
    if like:
        like_sidecar = Sidecar.beside(like.files[0])
        like_grid = files.grid_of(like, like_sidecar)
        segmentation = painting.in_voxel_order_of(segmentation, like_grid) or segmentation
        if files.description_of(like).channels > 1:
            if len(segmentation.segments) > 1:
                return _write_channels(segmentation, stem, like, read_channels(like, like_grid, like_sidecar)[1])
            like = None
    painting.check_disjoint(segmentation.segments)
    grid, segments = segmentation.grid, segmentation.segments
    if fraction := painting.fraction_of(segmentation):
        appearance = Appearance.grey([255])
        pages = (grey_levels(fraction, box) for box in _slices(grid))
    else:
        appearance = appearance_for(segments, like)
        numbers = range(1, len(segments) + 1)
        dtype = painting.label_type(numbers)
        pages = (appearance.picture(painting.painted(segments, numbers, box, dtype)[0]) for box in _slices(grid))
    paths = _save(name, pages, grid, stem, like)
    bare = [implied(value, appearance.colours) for value in appearance.values]
    if (
        grid.unit == "mm"
        or needs_sidecar(segmentation, bare)
        or (not fraction and _could_be_misread(segmentation, appearance))
    ):
        sidecar = Sidecar.of(segmentation, appearance.values)
        replace(sidecar, grid=grid if grid.unit == "mm" else None, background=appearance.background).write(paths[0])
    options: dict[str, Any] = {}
    if fraction:
        options["threshold"] = 128
    elif appearance.background:
        options["invert"] = True
    return Written(Source(name, paths, options), keys(appearance.values))


def _write_channels(segmentation: Segmentation, stem: Path, like: Source, layout: ChannelLayout) -> Written:
    """Write one TIFF with a channel for each structure, as ImageJ does."""
    grid, volume = segmentation.grid, painting.LabelVolume(segmentation, layout)
    count = volume.layout.count
    pages = (PIL.Image.fromarray(volume.on(box, channel)[0] * 255) for box in _slices(grid) for channel in range(count))
    path = painting.output_path(stem, *format_named("tiff").suffixes)
    _save_file(path, "tiff", pages, imagej_options(grid, grid.shape[0], count, files.description_of(like).unit))
    return volume.written("tiff", path, grid if grid.unit == "mm" else None)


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


def grey_levels(fraction: Patch, box: Box) -> Picture:
    """Return one slice of values from 0 to 1 as a picture of 0 to 255."""

    def levels(values: Array) -> Array:
        return np.asarray(np.rint(np.clip(values, 0, 1) * 255.0), np.uint8)

    shared = fraction.box & box
    patch = Patch(shared, levels(fraction.dense(shared)), int(levels(np.array(fraction.outside))))
    return PIL.Image.fromarray(patch.dense(box)[0])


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


def _save(name: str, pages: Iterable[Picture], grid: Grid, stem: Path, like: Source | None) -> tuple[Path, ...]:
    """Write the pages and return their files. Slices take the names of those of `like`, if there are as many."""
    count, like_names = grid.shape[0], [file.name for file in like.files] if like else []
    suffixes = format_named(name).suffixes
    suffix = next((own for own in suffixes if like_names and like_names[0].lower().endswith(own)), suffixes[0])
    has_suffix = stem.suffix.lower() in suffixes
    is_one_file = count == 1 or (name == "tiff" and (has_suffix or len(like_names) < 2))
    calibration = {}
    if name == "tiff":
        unit = files.description_of(like).unit if like else "mm"
        calibration = imagej_options(grid, count if is_one_file else 1, 1, unit)
    if is_one_file:
        path = painting.output_path(stem, suffix, *suffixes)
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
