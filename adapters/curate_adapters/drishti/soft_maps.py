"""Reading and writing the soft map and the boundary of one structure of one case."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL.Image

from curate.errors import ExportError, InputError
from curate.formats import Segment, Segmentation, Source, Written, read_image
from curate.grid import Box
from curate.mask import Mask, Patch
from curate.model import Structure
from curate_adapters import drishti
from curate_adapters.drishti import boundaries
from curate_adapters.files import only_file
from curate_adapters.labelmaps.sidecar import Sidecar, needs_sidecar
from curate_adapters.labelmaps.splitting import cropped
from curate_adapters.pictures.files import Pictures
from curate_adapters.pictures.values import decode

EXPERTS = 4
_LEVELS = np.array([0, 64, 128, 191, 255], np.uint8)
"""These greys stand for 0 to 4 votes."""
_MAJORITY = 2
"""A soft map's own mask is where at least half of the votes are."""


def read(source: Source, image: Source | None) -> Segmentation:
    """Read a soft map as pooled votes, or a boundary as a mask."""
    path = only_file(source)
    name = drishti.NAME.fullmatch(path.name)
    if not name:
        raise InputError("it is not named as DRISHTI's soft maps and boundaries are. Restore its name.")
    structure = drishti.structure_of(name)
    soft = path if name["soft"] else drishti.soft_map(path.parent.parent, name["case"], structure)
    sidecar = Sidecar.beside(soft)
    described = sidecar.structures.get(255, Structure(structure))
    if name["soft"]:
        pictures = Pictures(source)
        votes, notes = _votes(pictures)
        fraction = Patch(votes.box, votes.values / np.float32(EXPERTS))
        segment = Segment(described, Mask.of(votes.values >= _MAJORITY, votes.box.start), "1", fraction)
        return Segmentation(pictures.grid, (segment,), sidecar.creator, EXPERTS, notes)
    if not (image or soft.is_file()):
        raise InputError("a boundary does not say how large its image is. Give the image (--image).")
    grid = sidecar.grid or read_image(image or Source("png", (soft,))).grid
    with path.open("rb") as stream:
        points = boundaries.parse(stream.read(boundaries.MAX_BYTES + 1))
    return Segmentation(grid, (Segment(described, boundaries.region(points, grid), "1"),), sidecar.creator)


def write(segmentation: Segmentation, stem: Path) -> Written:
    """Write the soft map, and the boundary if one can hold the mask, in DRISHTI's folders beside `stem`."""
    grid = segmentation.grid
    if grid.shape[0] > 1:
        raise ExportError("DRISHTI's files hold one slice, not a volume. Write png for a stack of slices.")
    if len(segmentation.segments) != 1:
        raise ExportError("DRISHTI's files hold one structure each. Pass --split.")
    [segment] = segmentation.segments
    structure, folder = _disc_or_cup(segment.structure.name), stem.absolute().parent
    soft = drishti.soft_map(folder, folder.name, structure)
    soft.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(_levels(segment).dense(grid.box)[0]).save(soft, compress_level=3)
    if grid.unit == "mm" or needs_sidecar(segmentation, [Structure(structure, segment.structure.label)]):
        Sidecar.of(segmentation, [255], grid, None).write(soft)

    # A boundary cannot hold a hole or a bare line; such a mask gets its soft map alone.
    points = boundaries.edge(segment.mask)
    with suppress(InputError):
        if boundaries.region(points, grid) == segment.mask:
            outline = drishti.boundary(folder, folder.name, structure)
            outline.parent.mkdir(exist_ok=True)
            outline.write_bytes(b"".join(b"%d %d\n" % (row, column) for row, column in points.tolist()))
    return Written(Source("drishti", (soft,)), ("1",))


def _votes(pictures: Pictures) -> tuple[Patch, tuple[str, ...]]:
    """Return the number of votes on each pixel of a soft map, and a note if its greys were not exact."""
    pages = pictures.pages(pictures.grid.box, as_mask=True)
    [greys] = (cropped(decode(page.picture).values[None], 0) for page in pages)
    if greys.values.dtype != np.uint8 or greys.values.max(initial=0) in range(1, _LEVELS[1] // 2):
        raise InputError("it is not a soft map of the greys 0, 64, 128, 191 and 255. Restore it.")
    votes = np.rint(greys.values * np.float32(EXPERTS / 255)).astype(np.uint8)
    exact = np.abs(_LEVELS[votes].astype(np.int16) - greys.values).max(initial=0) <= 1
    return Patch(greys.box, votes), () if exact else ("Its greys were rounded to the nearest of four votes.",)


def _levels(segment: Segment) -> Patch:
    """Return the greys of the nearest numbers of votes that leave each pixel on its side of the mask."""
    box = segment.mask.box
    if not segment.fraction:
        return Patch(box, segment.mask.dense() * _LEVELS[-1])
    box = Box.around([box, segment.fraction.box])
    votes = np.rint(segment.fraction.dense(box) * EXPERTS).astype(np.int8)
    inside, outside = votes.clip(_MAJORITY, EXPERTS), votes.clip(0, _MAJORITY - 1)
    return Patch(box, _LEVELS[np.where(segment.mask.dense(box), inside, outside)])


def _disc_or_cup(name: str) -> str:
    """Return which of DRISHTI's two structures a name means."""
    words = set(re.findall(r"[a-z]+", name.lower()))
    cup, disc = words & {"cup", "oc", "opticcup"}, words & {"disc", "disk", "od", "opticdisc", "opticdisk"}
    if bool(cup) == bool(disc):
        raise ExportError(f"DRISHTI has files for a disc and a cup, but none for '{name}'. Rename it, or write png.")
    return "cup" if cup else "disc"
