"""A case that is open in the app: its masks and pixels in memory, and any slice of them on request."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from curate.grid import Array, Box
from curate.mask import Mask
from curate.model import Case, Image
from curate.report.backdrop import CT_WINDOWS, Window
from curate.report.drawing import Channel, Overlay, Slice, channels_of
from curate.report.pictures import ONE_SLICE, Picture, PicturedChannel, picture
from curate.report.planes import planes_of
from curate.votes.rules import Rules

SLAB_MARGIN = 4
"""The slices this close to a mask are read when the case opens. The others are read when one of them is asked for."""
IMAGE_BYTES = 2**20
"""The limit on one encoded slice, which only has to cross the loopback interface."""


class SliceRequest(NamedTuple):
    plane: int
    box: Box
    """The voxels that are on screen. Its start along the plane's axis is the slice."""
    channel: int
    window: Window | None
    """None leaves the choice to curate."""


@dataclass(frozen=True, eq=False)
class OpenCase:
    case: Case
    consensus: Mapping[str, Mask]
    channels: list[Channel]
    rules: Rules

    @staticmethod
    def of(case: Case, consensus: Mapping[str, Mask], rules: Rules) -> OpenCase:
        drawn = Box.around(annotation.mask.box for annotation in case.annotations).grown((SLAB_MARGIN, 0, 0))
        slab = Box((drawn.start[0], 0, 0), (drawn.stop[0], *case.grid.shape[1:])) & case.grid.box
        channels = [Channel(name, _read_in_two_steps(image, slab)) for name, image in channels_of(case)]
        return OpenCase(case, consensus, channels, rules)

    def view_of(self, structure: str) -> StructureView:
        if structure not in self._views:
            self._views[structure] = StructureView(self, structure)
        return self._views[structure]

    @cached_property
    def _views(self) -> dict[str, StructureView]:
        return {}


class StructureView:
    """Draws one structure of an open case."""

    def __init__(self, opened: OpenCase, structure: str) -> None:
        case, consensus = opened.case, opened.consensus.get(structure)
        self._channels = opened.channels
        self._grid = case.grid
        self._planes = planes_of(case.grid)
        self._overlay = Overlay.of(case, structure, consensus, opened.rules)
        self._windows: dict[int, Window] = {}
        self.picture: Picture = picture(replace(case, image=None), structure, consensus, opened.rules, ONE_SLICE)
        self.picture["channels"] = [PicturedChannel(name=channel.name, window="") for channel in self._channels]
        first = self._planes[0]
        self._opening = first.at(self._overlay.view(self._overlay.box, first), self.picture["opening"])

    def geometry(self) -> dict[str, Any]:
        """Return what the browser needs to move through the volume, as JSON values."""
        marked = self._overlay.marked.cropped(self._opening)
        focus = marked.box if marked else self._opening
        return {
            "shape": self._grid.shape,
            "spacing": self._grid.spacing,
            "planes": [plane._asdict() for plane in self._planes],
            "focus": [(start + stop) // 2 for start, stop in zip(focus.start, focus.stop)],
            "opening": self._planes[0].rectangle(self._opening, self._grid),
        }

    def presets(self) -> Mapping[str, Window]:
        """Return the standard windows, if the image is CT."""
        if self._channels and self.window(0) in CT_WINDOWS.values():
            return CT_WINDOWS
        return {}

    def window(self, channel: int) -> Window:
        """Return the window that curate chooses for a channel."""
        if channel not in self._windows:
            image = self._channels[channel].image
            self._windows[channel] = self._overlay.window(image, self._opening, image.read(self._opening))
        return self._windows[channel]

    def picture_in(self, plane: int) -> Picture:
        """Return the picture with as many slices as the volume has in a plane."""
        return {**self.picture, "depth": self._grid.shape[plane]}

    def widest_slice(self) -> Slice:
        """Return the slice on which the consensus is largest, or the opening slice if it is empty."""
        box, consensus = self._opening, self._overlay.consensus
        if consensus:
            areas = np.bitwise_count(consensus.packed(consensus.box)).sum(axis=(1, 2))
            plane = self._planes[0]
            box = plane.at(self._overlay.view(consensus.box, plane), consensus.box.start[0] + int(areas.argmax()))
        return self.draw(SliceRequest(0, box, 0, None))[0]

    def draw(self, request: SliceRequest) -> tuple[Slice, Window | None]:
        """Return the slice, and the window in which its image is shown. A request for nothing raises IndexError."""
        plane = self._planes[request.plane]
        # A contour closes where the box ends, which must be out of sight.
        box = plane.at(request.box.grown((2, 2, 2)), request.box.start[plane.axis]) & self._grid.box
        if not box.size:
            raise IndexError("the box lies outside the volume")
        if not self._channels:
            return self._overlay.draw(plane, box), None
        window = request.window or self.window(request.channel)
        pixels = plane.shown(self._channels[request.channel].image.read(box))
        return self._overlay.draw(plane, box, [window.data_url(pixels, IMAGE_BYTES)]), window


def _read_in_two_steps(image: Image, slab: Box) -> Image:
    """Return the image, decoded at most twice: within the slab, and whole once anything beyond that is needed."""
    near, whole = image.remembering(slab), image.remembering(image.grid.box)

    def read(box: Box) -> Array:
        return near.read(box) if box & slab == box else whole.read(box)

    return Image(image.grid, read, image.modality)
