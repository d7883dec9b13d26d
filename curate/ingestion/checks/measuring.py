"""Opening the files of one case once, and reducing them to the numbers that the checks need."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from curate.errors import CurateError, GeometryError
from curate.formats import Segment, Segmentation, Source, format_named, source_hash
from curate.grid import Array, Box, Grid
from curate.ingestion.channels import channel_axis, with_options
from curate.ingestion.checks.derivation import Derivation, derivation
from curate.ingestion.checks.pixels import (
    bears_outline,
    is_flat_on_one_side,
    is_painted_copy,
    is_textured,
    is_tinted,
    likeness,
    smoothness,
)
from curate.ingestion.survey import CaseFiles
from curate.manifest.channels import open_image
from curate.manifest.decoded import read_once
from curate.manifest.placement import CaseGeometry, Placement
from curate.manifest.row import ChannelFile
from curate.mask import Mask
from curate.model import Image
from curate.tasks import is_transient

_MAX_UNNAMED_SEGMENTS = 16
"""A file with more values numbers its objects, or is an image. Only its foreground is compared."""

_MIN_PLACED = 0.3
"""The share of a case's masks that must lie on an image for it to be theirs. A crowd's crops may be the majority."""

_MARGIN = 32
"""How many pixels of an image are read around its masks."""

_FEW_SLICES = 6
_ONE_RISE = 1.25
"""How much more a tapering mask's areas may change than by one rise and one fall."""

_IS_SOFT = "soft"
"""The trait that marks a file of probabilities."""

_MAX_OUTLINES = 24
_FLAT_TESTS = 4
"""How many masks an image is compared with, for drawn lines and for flat areas."""


class Content(StrEnum):
    """What a file that was taken for a mask turned out to hold."""

    MASK = "mask"
    IMAGE = "image"
    UNUSABLE = "unusable"
    """It is damaged, or does not lie on the voxels of the others."""


@dataclass
class Region:
    """A set of voxels: the foreground of a file, or one of its segments."""

    size: int
    name: str = ""
    value: str = ""
    """The label value or colour of a segment."""
    code: str = ""
    derivation: str = Derivation.UNKNOWN
    shared: dict[str, int] = field(default_factory=dict)
    """The voxels that it shares with each region that it meets, by that region's `key`."""
    key: str = ""
    """The index of its file among the case's, and after a dot its segment's key."""


@dataclass
class MaskFacts:
    """What is known of one file that was taken for a mask."""

    content: str
    tapers: bool = False
    """Whether it is a stack of pictures in which the mask grows and shrinks again from slice to slice."""
    regions: list[Region] = field(default_factory=list)
    """The foreground, and after it each segment if there are several."""


@dataclass
class ImageFacts:
    """What is known of one image of a case."""

    holds_masks: bool = False
    """Whether the masks lie on its voxels."""
    has_their_size: bool = False
    is_picture: bool = False
    is_flat: bool = False
    """Whether it is constant inside or outside the masks, as a mask or a distance map is."""
    is_coloured: bool = False
    is_overlay: bool = False
    smoothness: float = 0
    likeness: list[float] = field(default_factory=list)
    """How well its fine detail correlates with that of each image of the case."""


def measure_case(files: CaseFiles) -> dict[str, Any]:
    """Return the facts of a case's masks and images as JSON values, which the mapper may keep for the next run."""
    opened = [_opened(mask, image) for mask, image in zip(files.masks, files.claimed_images)]
    contents = {index: content for index, content in enumerate(opened) if isinstance(content, Segmentation)}
    grids = [content.grid for content in contents.values()]
    images = [_image(file, grids) for file in files.images]
    on_image = [
        _placements(files.masks, contents, CaseGeometry.of_image(file.source, image.grid)) if image else {}
        for file, image in zip(files.images, images)
    ]
    placements = max(on_image, key=len, default={})
    if len(placements) < _MIN_PLACED * len(contents):
        placements = _placements(files.masks, contents, CaseGeometry.of_masks(grids))
        on_image = [{} for _ in images]

    masks = [MaskFacts(content if isinstance(content, Content) else Content.UNUSABLE) for content in opened]
    voxels: dict[int, list[Mask]] = {}
    for index, placement in placements.items():
        with suppress(GeometryError):
            regions, voxels[index] = _regions(index, contents[index], placement)
            masks[index] = MaskFacts(Content.MASK, _tapers(voxels[index][0], placement.target), regions)
    _relate(masks, voxels)
    soft = [masks[index].regions[0] for index in voxels if contents[index].traits.get(_IS_SOFT)]
    # People draw hard edges, so a few files of probabilities among masks were most likely computed from those.
    if 2 * len(soft) < len(voxels):
        for region in soft:
            follows = region.derivation in (Derivation.EXACT, Derivation.NEARLY)
            region.derivation = Derivation.EXACT if follows else Derivation.NEARLY

    image_facts = [ImageFacts() for _ in images]
    for facts, image, own in zip(image_facts, images, on_image):
        if image and own and len(own) == len(placements):
            facts.holds_masks, facts.is_picture = True, not image.grid.has_position
            facts.has_their_size = any(one.source.box.size == image.grid.box.size for one in own.values())
    if placements:
        grid = next(iter(placements.values())).target
        _look_at(image_facts, images, [mask for own in voxels.values() for mask in own if mask], grid)
    return {"masks": list(map(asdict, masks)), "images": list(map(asdict, image_facts))}


def _unless_damaged[Result](read: Callable[[], Result]) -> Result | None:
    """Return None for a bad file, which the survey will report. A passing disk error must not be remembered."""
    try:
        return read()
    except CurateError as error:
        if is_transient(error):
            raise
        return None


def _image(file: ChannelFile, masks: Sequence[Grid]) -> Image | None:
    """Open an image, with a short axis that the masks lack as its channels."""
    image = _unless_damaged(lambda: open_image(file.source))
    axis = channel_axis(file.source, image.grid, masks) if image else None
    return image if axis is None else open_image(with_options(file, channel_axis=axis).source)


def _opened(source: Source, image: Source | None) -> Segmentation | Content:
    """Return a file's masks as they were probably meant, since its reading options may not be settled yet."""

    def read_with(**options: Any) -> Segmentation | None:
        guessed = replace(source, options={**options, **source.options})
        return _unless_damaged(lambda: read_once(guessed, source_hash(source), image))

    content = read_with()
    may_be_image = content is None or len(content.segments) > _MAX_UNNAMED_SEGMENTS
    may_be_image &= "read_image" in format_named(source.format).can
    if may_be_image and _unless_damaged(lambda: is_textured(source)):
        return Content.IMAGE
    if content is None:
        content = read_with(threshold=0.5)
        return replace(content, traits={_IS_SOFT: True}) if content else Content.UNUSABLE
    if not content.grid.has_position and "invert" not in source.options:
        content = _without_backdrop(content)
    if content.traits.get("outline") and "outlines" not in source.options:
        content = read_with(outlines="fill") or content
    return content


def _without_backdrop(content: Segmentation) -> Segmentation:
    """Return a picture's segments with the one in all four corners as the background, and black as an object."""
    _, rows, columns = content.grid.shape
    corners = np.array(list(itertools.product([0], (0, rows - 1), (0, columns - 1))))
    objects = [segment for segment in content.segments if not segment.mask.contains(corners).all()]
    if len(objects) == len(content.segments) or any(segment.structure.name for segment in content.segments):
        return content
    black = Mask.of(~Mask.union(segment.mask for segment in content.segments).dense(content.grid.box))
    backdrop = next(segment for segment in content.segments if segment not in objects)
    if black or not objects:
        objects.append(Segment(backdrop.structure, black))
    return replace(content, segments=tuple(objects))


def _placements(
    sources: Sequence[Source], contents: dict[int, Segmentation], geometry: CaseGeometry
) -> dict[int, Placement]:
    """Return how each mask reaches the grid, if it does."""
    placements = {}
    for index, content in contents.items():
        with suppress(GeometryError):
            placements[index] = geometry.place(content.grid, sources[index])
    return placements


def _regions(index: int, content: Segmentation, placement: Placement) -> tuple[list[Region], list[Mask]]:
    """Return the foreground of a file and then its segments, each as a region and as voxels on the case's grid."""
    segments = content.segments
    if len(segments) > _MAX_UNNAMED_SEGMENTS and not any(segment.structure.name for segment in segments):
        foreground = placement.mask(Mask.union(segment.mask for segment in segments))
        return [Region(foreground.count, key=f"{index}")], [foreground]
    masks = [placement.mask(segment.mask) for segment in segments]
    regions = []
    for segment, mask in zip(segments, masks):
        structure = segment.structure
        value, code = str(structure.label or structure.colour or ""), str(structure.code[:2] if structure.code else "")
        regions.append(Region(mask.count, structure.name.strip(), value, code, key=f"{index}.{segment.key}"))
    if len(regions) == 1:
        return regions, masks
    foreground = Mask.union(masks)
    return [Region(foreground.count, key=f"{index}"), *regions], [foreground, *masks]


def _tapers(mask: Mask, grid: Grid) -> bool:
    """Whether the areas on a stack's slices rise and fall once. Those of unrelated pictures go up and down."""
    if grid.has_position or grid.shape[0] < _FEW_SLICES or not mask:
        return False
    areas = np.bitwise_count(mask.packed(grid.box)).sum(axis=(1, 2), dtype=np.int64)
    ups_and_downs = np.abs(np.diff(areas, prepend=0, append=0)).sum()
    return bool(2 * max(areas[0], areas[-1]) < areas.max() and ups_and_downs <= _ONE_RISE * 2 * areas.max())


def _relate(masks: Sequence[MaskFacts], voxels: dict[int, list[Mask]]) -> None:
    """Fill in what each region shares with the others, and whether it follows from them."""
    pairs = [pair for index, own in voxels.items() for pair in zip(masks[index].regions, own)]
    for (first, first_voxels), (second, second_voxels) in itertools.combinations(pairs, 2):
        if shared := first_voxels.overlap(second_voxels):
            first.shared[second.key] = second.shared[first.key] = shared
    foregrounds = [own[0] for own in voxels.values()]
    for index, (foreground, *segments) in voxels.items():
        masks[index].regions[0].derivation = derivation(foreground, foregrounds)
        # One file of named segments may hold several raters and their consensus.
        for region, segment in zip(masks[index].regions[1:], segments):
            if region.name:
                region.derivation = derivation(segment, segments)


def _look_at(facts: Sequence[ImageFacts], images: Sequence[Image | None], masks: Sequence[Mask], grid: Grid) -> None:
    """Fill in what one slice of each image shows. A lone volume is not decoded, since overlays come as pictures."""
    fitting = {index: image for index, image in enumerate(images) if image and facts[index].holds_masks}
    if not masks or (len(fitting) < 2 and grid.has_position):
        return
    drawn = masks[0].drawn_slices()
    middle = int(drawn[len(drawn) // 2])
    around = Box.around(mask.box for mask in masks).grown((0, _MARGIN, _MARGIN))
    box = Box((middle, *around.start[1:]), (middle + 1, *around.stop[1:])) & grid.box
    planes = {index: plane for index, image in fitting.items() if (plane := _plane(image, grid, box)) is not None}
    outlines = [mask.dense(box)[0] for mask in list(dict.fromkeys(masks))[:_MAX_OUTLINES]]
    # A preview may show a consensus that is in no file.
    outlines += [np.mean(outlines, axis=0) > 0.5, np.any(outlines, axis=0)]
    for index, plane in planes.items():
        own = facts[index]
        own.is_coloured = plane.shape[2] == 3 and bool(np.ptp(plane, axis=2).any())
        own.is_flat = any(is_flat_on_one_side(plane, outline) for outline in outlines[:_FLAT_TESTS])
        own.is_overlay = any(bears_outline(plane, outline) or is_tinted(plane, outline) for outline in outlines)
        own.smoothness = smoothness(plane)
        own.likeness = [likeness(plane, planes[other]) if other in planes else 0.0 for other in range(len(images))]
    originals = [plane for index, plane in planes.items() if not facts[index].is_overlay]
    for index, plane in planes.items():
        others = [other for other in originals if other is not plane]
        is_volume = not facts[index].is_picture
        facts[index].is_overlay |= any(is_painted_copy(plane, other, outlines[-1], is_volume) for other in others)


def _plane(image: Image, grid: Grid, box: Box) -> Array | None:
    """Return one slice of an image on the case's grid as (row, column, channel), or None if it cannot be read."""
    if image.grid.box.size != grid.box.size:
        return None
    pixels = _unless_damaged(lambda: image.on(grid).read(box))
    return None if pixels is None else np.nan_to_num(pixels[0, :, :, :3].astype(np.float32))
