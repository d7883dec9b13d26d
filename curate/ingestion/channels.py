"""Deciding which of a case's images are its channels: those that lie on the grid on which the masks were drawn."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from curate.alignment import align
from curate.errors import CurateError, GeometryError
from curate.formats import Source, format_named, read_image, source_hash
from curate.grid import Grid
from curate.ingestion.discovery.entry import Entry, identity
from curate.ingestion.groups import lists_by_key
from curate.manifest.channels import can_resample, covers, flat_grid, open_image
from curate.manifest.headers import located
from curate.manifest.row import ChannelFile
from curate.tasks import is_transient
from curate.text import compact

MAX_AXIS_CHANNELS = 16
"""A longer axis of a 3D image holds slices, whatever the masks look like. Studies have fewer sequences than this."""

_CHANNEL_AXES = (0, 2)
"""An array of height × width × channels is stored with its channels as slices by nibabel, and as columns by ITK."""


class Channels(NamedTuple):
    """What became of a case's image files."""

    grid: Grid
    images: tuple[ChannelFile, ...]
    """Those that lie on the case's grid, with any options that they need for that. The first gives the grid."""
    left_out: list[str]
    """The paths of those that lie on another grid."""
    unreadable: list[str]
    """The errors of further series that cannot be opened."""


def with_options(file: ChannelFile, **options: Any) -> ChannelFile:
    """Return an image file with further options for reading it."""
    return replace(file, source=replace(file.source, options={**file.source.options, **options}))


def with_case_images(entries: Sequence[Entry]) -> list[Entry]:
    """Give all entries of a case the same images, beginning with the one that most of them were drawn on.

    An entry that refers to an image that is none of them gets a problem.
    """
    with_image = lists_by_key((entry.case, entry) for entry in entries if entry.image)
    images = {case: _usual_images(own) for case, own in with_image.items()}
    spellings = _spellings([file.name for files in images.values() for file in files])
    for case, files in images.items():
        respelled = tuple(replace(file, name=spellings[file.name]) for file in files)
        if len({file.name for file in respelled}) == len(files):
            images[case] = respelled

    placed = []
    for entry in entries:
        files = images.get(entry.case, ())
        if not files:
            placed.append(entry)
            continue
        is_known = any(entry.image and identity(entry.image) == identity(file.source) for file in files)
        problem = entry.problem
        if not problem and entry.image and not is_known:
            problem = (
                f"{entry.mask.path}: it belongs to the image {entry.image.path}, but the case's other masks to "
                f"{files[0].source.path}. Give it a case of its own, or leave it out with --ignore."
            )
        image = entry.image if is_known else files[0].source
        placed.append(replace(entry, image=image, channels=files if files[0].name else (), problem=problem))
    return placed


def _usual_images(entries: Sequence[Entry]) -> tuple[ChannelFile, ...]:
    """Return the images of the entry whose own image is the commonest, with that image first."""
    keys = [identity(entry.image) for entry in entries if entry.image]
    usual_key = Counter(keys).most_common(1)[0][0]
    usual = entries[keys.index(usual_key)]
    return tuple(sorted(usual.images, key=lambda file: identity(file.source) != usual_key))


def _spellings(names: Sequence[str]) -> dict[str, str]:
    """Return the commonest spelling of each name, so that `T1` and `t1` are one channel."""
    counts = Counter(names)
    usual: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        usual.setdefault(compact(name), name)
    return {name: usual[compact(name)] for name in counts}


def choose_channels(files: Sequence[ChannelFile], masks: Sequence[Source]) -> Channels:
    """Choose a case's grid, which is that of the first image on whose voxels the most masks lie, and its channels.

    Only headers are read, besides the hashes.
    """
    grids, unreadable = _image_grids(files)
    images = {file.name: file for file in files if file.name in grids}
    first_grid = next(iter(grids.values()))
    is_plain = all(covers(grid, first_grid) and not _possible_channel_axes(grid) for grid in grids.values())
    mask_grids = [] if is_plain else _mask_grids(masks)
    if len(mask_grids) == len(masks):
        for name, file in images.items():
            if (axis := channel_axis(file.source, grids[name], mask_grids)) is not None:
                grids[name], images[name] = flat_grid(grids[name], axis), with_options(file, channel_axis=axis)

    fitting = {name: sum(_lies_on(mask, grid) for mask in mask_grids) for name, grid in grids.items()}
    exact = {name: sum(covers(mask, grid) for mask in mask_grids) for name, grid in grids.items()}
    main = max(images, key=lambda name: (fitting[name], exact[name]))
    may_resample = any(mask.options.get("resample") for mask in masks)
    chosen, left_out = [], []
    for file in sorted(images.values(), key=lambda file: file.name != main):
        if covers(grids[file.name], grids[main]):
            chosen.append(file)
        elif may_resample and can_resample(grids[file.name], grids[main]):
            chosen.append(with_options(file, resample=True))
        else:
            left_out.append(str(file.source.path))
    hashed = tuple(replace(file, hash=source_hash(file.source)) for file in chosen)
    return Channels(grids[main], hashed, left_out, unreadable)


def is_placed_slice(mask: Grid, image: Grid) -> bool:
    """Return whether the mask is one slice of the image, other than its first."""
    if mask.shape[0] > 1 or image.shape[0] == 1 or not _lies_on(mask, image):
        return False
    return align(located(mask, image), image).box(mask.box).start[0] > 0


def _image_grids(files: Sequence[ChannelFile]) -> tuple[dict[str, Grid], list[str]]:
    """Return the grid of each image, and the errors of those that are left out because they cannot be opened.

    A damaged image fails its case, unless it is only a further series that turned up in the case's study.
    """
    grids: dict[str, Grid] = {}
    unreadable = []
    for file in files:
        try:
            grids[file.name] = open_image(file.source).grid
        except CurateError as error:
            if not grids or is_transient(error) or "discover" not in format_named(file.source.format).can:
                raise
            unreadable.append(str(error))
    return grids, unreadable


def _mask_grids(masks: Sequence[Source]) -> list[Grid]:
    """Return the grids that the masks' headers give. Whoever reads a damaged mask will say what is wrong with it."""
    grids = []
    for mask in masks:
        if "read_image" in format_named(mask.format).can:
            with suppress(CurateError):
                grids.append(read_image(mask).grid)
    return grids


def _lies_on(mask: Grid, image: Grid) -> bool:
    try:
        align(located(mask, image), image)
    except GeometryError:
        return False
    return True


def _possible_channel_axes(grid: Grid) -> list[int]:
    return [axis for axis in _CHANNEL_AXES if 1 < grid.shape[axis] <= MAX_AXIS_CHANNELS]


def channel_axis(source: Source, image: Grid, masks: Sequence[Grid]) -> int | None:
    """Return the short axis of a 3D image that every mask lacks, which then holds channels and not slices."""
    # A series states the position of every slice, and the rest of the cohort may have decided already.
    if "series" in format_named(source.format).can or len(source.files) > 1 or "channel_axis" in source.options:
        return None
    for axis in _possible_channel_axes(image):
        flat = flat_grid(image, axis)
        if masks and all(mask.shape == flat.shape and covers(mask, flat) for mask in masks):
            return axis
    return None
