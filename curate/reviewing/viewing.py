"""The cases that are open in the app: their masks and pixels in memory, and any slice of them on request."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from curate.decisions import hashes
from curate.decisions.rulings import Action, Decision, overrides
from curate.errors import CurateError
from curate.grid import Array, Box
from curate.manifest.loading import load_case
from curate.manifest.row import CaseRows
from curate.mask import Mask
from curate.model import Case, Image
from curate.report.backdrop import CT_WINDOWS, Window
from curate.report.drawing import Overlay, Slice
from curate.report.pictures import ONE_SLICE, PicturedChannel, picture
from curate.report.planes import planes_of
from curate.results.picturing import load_with_consensus
from curate.reviewing.folder import Snapshot
from curate.votes.rules import Rules

CASES_IN_MEMORY = 4
"""The case that is open, the one before it, the one after it, and one to spare."""
SLAB_MARGIN = 4
"""The slices this close to a mask are read when the case opens. The others are read when one of them is asked for."""
IMAGE_BYTES = 2**20
"""The limit on one encoded slice, which only has to cross the loopback interface."""


type Preview = Callable[[Case, Sequence[Decision]], dict[str, Mask]]
"""Returns the consensus that `curate fuse` would write for a case."""


class OpenCase(NamedTuple):
    case: Case
    consensus_hashes: Mapping[str, str]
    view_of: Callable[[str], StructureView]


class CaseReader:
    """Reads cases in the background, and keeps the last few."""

    def __init__(self, rules: Rules, preview: Preview) -> None:
        self._rules, self._preview = rules, preview
        # One thread reads all cases, because the formats' libraries keep global state.
        self._thread = ThreadPoolExecutor(1)
        self._start = lru_cache(CASES_IN_MEMORY)(lambda source: self._thread.submit(self._read, source))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def read_ahead(self, now: Snapshot, case: str) -> None:
        self._start(_Source.of(now, case))

    def open(self, now: Snapshot, case: str) -> OpenCase:
        try:
            return self._start(_Source.of(now, case)).result()
        except CurateError:
            # The user may mend the file, so the failure must not be remembered.
            self._start.cache_clear()
            raise

    def _read(self, source: _Source) -> OpenCase:
        """Read a case with its written consensus, or else with the one that is about to be written."""
        if source.written:
            # A run may be replacing the consensus at this moment.
            with suppress(CurateError):
                # A file may hold less than the consensus, where --priority lets one structure cover another.
                written = {row.structure.name: row.extra.get("consensus_hash") for row in source.written.rows}
                return self._opened(*load_with_consensus(source.rows, source.written), written)
        case = load_case(source.rows)
        # The consensus of an excluded case is still shown, since the reviewer may take the case back.
        masks = self._preview(case, [one for one in source.decisions if one.action != Action.EXCLUDE])
        return self._opened(case, masks, {})

    def _opened(self, case: Case, consensus: Mapping[str, Mask], written: Mapping[str, str | None]) -> OpenCase:
        drawn = Box.around(annotation.mask.box for annotation in case.annotations).grown((SLAB_MARGIN, 0, 0))
        slab = Box((drawn.start[0], 0, 0), (drawn.stop[0], *case.grid.shape[1:])) & case.grid.box
        channels = case.image.channels if case.image else {}
        images = {name: _read_in_two_steps(image, slab) for name, image in channels.items()}
        known = {name: written.get(name) or hashes.of_mask(mask) for name, mask in consensus.items()}
        return OpenCase(case, known, cache(partial(StructureView, case, consensus, images, self._rules)))


@dataclass(frozen=True)
class _Source:
    """All that an open case is made from. Two sources with the same key give the same case."""

    key: tuple[object, ...]
    rows: CaseRows = field(compare=False)
    written: CaseRows | None = field(compare=False)
    decisions: Sequence[Decision] = field(compare=False)

    @staticmethod
    def of(now: Snapshot, case: str) -> _Source:
        decisions = overrides(now.decisions_on(case))
        is_excluded = any(decision.action == Action.EXCLUDE for decision in decisions)
        written = None if is_excluded else now.written_consensus(case)
        # Once a decided case is written, it equals its preview, and so need not be read again.
        consensus = tuple(row.mask_hash for row in written.rows) if written and not decisions else ()
        key = (case, now.files_hash(case), consensus, *decisions)
        return _Source(key, now.worklist.cases[case], written, decisions)


class StructureView:
    """Draws one structure of an open case."""

    def __init__(
        self, case: Case, consensus: Mapping[str, Mask], images: Mapping[str, Image], rules: Rules, structure: str
    ) -> None:
        self._images, self.grid, self._planes = list(images.values()), case.grid, planes_of(case.grid)
        self._overlay = Overlay.of(case, structure, consensus.get(structure), rules)
        self._windows: dict[int, Window] = {}
        self.picture = picture(replace(case, image=None), structure, consensus.get(structure), rules, ONE_SLICE)
        self.picture["channels"] = [PicturedChannel(name=name, window="") for name in images]
        first = self._planes[0]
        self._opening = first.at(self._overlay.view(self._overlay.box, first), self.picture["opening"])

    def geometry(self) -> dict[str, Any]:
        """Return what the browser needs to move through the volume, as JSON values."""
        marked = self._overlay.marked.cropped(self._opening)
        focus = marked.box if marked else self._opening
        return {
            "shape": self.grid.shape,
            "spacing": self.grid.spacing,
            "planes": [plane._asdict() for plane in self._planes],
            "focus": [(start + stop) // 2 for start, stop in zip(focus.start, focus.stop)],
            "opening": self._planes[0].rectangle(self._opening, self.grid),
        }

    def presets(self) -> Mapping[str, Window]:
        """Return the standard windows, if the image is CT."""
        if self._images and self.window(0) in CT_WINDOWS.values():
            return CT_WINDOWS
        return {}

    def window(self, channel: int) -> Window:
        """Return the window that curate chooses for a channel."""
        if channel not in self._windows:
            image = self._images[channel]
            self._windows[channel] = self._overlay.window(image, self._opening, image.read(self._opening))
        return self._windows[channel]

    def widest_slice(self) -> Slice:
        """Return the slice on which the consensus is largest, or the opening slice if it is empty."""
        box, consensus = self._opening, self._overlay.consensus
        if consensus:
            areas = np.bitwise_count(consensus.packed(consensus.box)).sum(axis=(1, 2))
            plane = self._planes[0]
            box = plane.at(self._overlay.view(consensus.box, plane), consensus.box.start[0] + int(areas.argmax()))
        return self.draw(0, box)[0]

    def draw(self, axis: int, box: Box, channel: int = 0, window: Window | None = None) -> tuple[Slice, Window | None]:
        """Return the box's first slice across an axis, and its window. A request for nothing raises IndexError."""
        plane = self._planes[axis]
        # A contour closes where the box ends, which must be out of sight.
        box = plane.at(box.grown((2, 2, 2)), box.start[axis]) & self.grid.box
        if not box.size:
            raise IndexError("the box lies outside the volume")
        if not self._images:
            return self._overlay.draw(plane, box), None
        window = window or self.window(channel)
        pixels = plane.shown(self._images[channel].read(box))
        return self._overlay.draw(plane, box, [window.data_url(pixels, IMAGE_BYTES)]), window


def _read_in_two_steps(image: Image, slab: Box) -> Image:
    """Return the image, decoded at most twice: within the slab, and whole once anything beyond that is needed."""
    near, whole = image.remembering(slab), image.remembering(image.grid.box)

    def read(box: Box) -> Array:
        return near.read(box) if box & slab == box else whole.read(box)

    return Image(image.grid, read, image.modality)
