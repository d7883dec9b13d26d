"""The picture of one structure in one case: as many drawn slices as fit in a page, as JSON values."""

import json
from typing import NamedTuple, TypedDict

import numpy as np

from curate.grid import Box
from curate.mask import Mask
from curate.metrics import bits
from curate.model import Case, Image
from curate.report.drawing import Overlay, Slice
from curate.report.planes import planes_of
from curate.votes.rules import Rules

MARKUP_BYTES = 250
"""The page wraps about this many characters around each contour."""
MAX_CHANNELS = 6
"""A picture holds this many channels. A dynamic series may have hundreds, which only the review app shows."""
UNDISPUTED_WEIGHT = 0.25
"""A slice without dispute counts this much, where the most disputed counts one more, so that no stretch is left out."""


class Budget(NamedTuple):
    """How much room a picture may take."""

    slices: int
    bytes: int


IN_REPORT = Budget(40, 480_000)
ONE_SLICE = Budget(1, 30_000)
ON_ITS_OWN = Budget(200, 4_000_000)
"""The budget on a page that shows one case."""


class PicturedRater(TypedDict):
    name: str
    pooled: bool
    empty: bool


class PicturedChannel(TypedDict):
    name: str
    window: str
    """The name of its window, if that is a standard one."""


class Picture(TypedDict):
    case: str
    structure: str
    raters: list[PicturedRater]
    """In the order of each slice's contours."""
    has_consensus: bool
    channels: list[PicturedChannel]
    unit: str
    sides: list[str]
    depth: int
    """How many slices the volume has."""
    opening: int
    """The index of the slice that is shown first."""
    slices: list[Slice]


def picture(case: Case, structure: str, consensus: Mask | None, rules: Rules, budget: Budget = IN_REPORT) -> Picture:
    """Draw the raters' first reads of a structure on as many slices as the budget allows, and always on one."""
    overlay = Overlay.of(case, structure, consensus, rules)
    plane = planes_of(case.grid)[0]
    view = overlay.view(overlay.box, plane)
    order = _slice_order(overlay, view, budget.slices)
    needed = Box.around(plane.at(view, index) for index in order)
    channels = _spread_out(case.image) if case.image else {}
    images = [channel.remembering(needed) for channel in channels.values()]
    opening = plane.at(view, order[0])
    windows = [overlay.window(whole, opening, part.read(opening)) for whole, part in zip(channels.values(), images)]

    slices: list[Slice] = []
    markup = MARKUP_BYTES * (len(overlay.reads) + 3) + len(case.name) + len(structure)
    size = markup
    for index in order:
        box = plane.at(view, index)
        # The first slice is the one that readers study, so it may take a third of the room.
        shares = len(order) + 2 if slices else min(len(order) + 1, 3)
        limit = budget.bytes // (shares * max(len(images), 1))
        urls = [window.data_url(plane.shown(image.read(box)), limit) for image, window in zip(images, windows)]
        drawn = overlay.draw(plane, box, urls)
        size += len(json.dumps(drawn)) + markup
        if slices and size > budget.bytes:
            break
        slices.append(drawn)

    return Picture(
        case=case.name,
        structure=structure,
        raters=[PicturedRater(name=read.rater, pooled=read.pooled, empty=not read.mask) for read in overlay.reads],
        has_consensus=consensus is not None,
        channels=[PicturedChannel(name=name, window=window.name) for name, window in zip(channels, windows)],
        unit=case.grid.unit,
        sides=list(plane.sides),
        depth=case.grid.shape[0],
        opening=order[0],
        slices=sorted(slices, key=lambda drawn: drawn["index"]),
    )


def _spread_out(image: Image) -> dict[str, Image]:
    """Return as many channels as a picture holds, at even steps from the first to the last."""
    channels = list(image.channels.items())
    places = np.linspace(0, len(channels) - 1, min(len(channels), MAX_CHANNELS)).round().astype(int)
    return dict(channels[place] for place in places)


def _slice_order(overlay: Overlay, view: Box, most: int) -> list[int]:
    """Return the slices in the order in which they are needed, so that a list that is cut short still spans the view.

    The first is the most disputed, of the slices that a rater skipped if there are any. Each next one is far from
    those before it, or much disputed.
    """
    indices = np.arange(view.start[0], view.stop[0])
    marked, disputed = (bits.count_by_slice(mask.packed(view)) for mask in (overlay.marked, overlay.disputed))
    skipped = np.zeros(len(indices), bool)
    for read in overlay.reads:
        within_mask = (indices >= read.mask.box.start[0]) & (indices < read.mask.box.stop[0])
        skipped |= within_mask & ~read.coverage(overlay.grid)[indices] & (marked > 0)
    centrality = -np.abs(indices - indices.mean())
    order = [int(np.lexsort((centrality, marked, disputed, skipped))[-1])]

    weight = UNDISPUTED_WEIGHT + disputed / max(disputed.max(), 1)
    distance = np.full(len(indices), len(indices))
    while len(order) < min(len(indices), most):
        distance = np.minimum(distance, np.abs(indices - indices[order[-1]]))
        order.append(int((distance * weight).argmax()))
    return [int(indices[position]) for position in order]
