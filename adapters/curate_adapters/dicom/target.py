"""What a written SEG or RTSTRUCT lies on and refers to."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset

from curate.alignment import align
from curate.errors import GeometryError
from curate.files import content_hash
from curate.formats import Segment, Segmentation, Source
from curate.grid import TOLERANCE, Grid
from curate_adapters.dicom.encoding import derived_uid, fitted
from curate_adapters.dicom.identity import inherited, invented_frame
from curate_adapters.dicom.parsing import parse
from curate_adapters.dicom.stack import Stack


class Link(NamedTuple):
    """A reference to one slice of an image."""

    sop_class: str
    uid: str
    frame: int = 0

    def item(self) -> dict[str, Any]:
        return {
            "ReferencedSOPClassUID": self.sop_class,
            "ReferencedSOPInstanceUID": self.uid,
            "ReferencedFrameNumber": self.frame or None,
        }


@dataclass(frozen=True, eq=False)
class Target:
    grid: Grid
    parent: Dataset = field(default_factory=Dataset)
    """The header that lends its patient and study."""
    series: str = ""
    links: Mapping[int, Link] = field(default_factory=dict)
    """By slice."""
    is_image: bool = False
    """Whether the grid is the linked image's own, pixel for pixel."""

    @staticmethod
    def of(stack: Stack) -> Target:
        first = stack.slices[0].header
        links = {index: Link(part.header.sop_class, *part.reference) for index, part in enumerate(stack.slices)}
        parent = parse(first.pixels.path)[0]
        return Target(stack.grid, parent, first.series, _usable(links, first.series, stack.grid), is_image=True)

    @staticmethod
    def like(model: Dataset, grid: Grid, frame: str, series: str, links: Mapping[int, Link]) -> Target:
        """On `grid`, from what another mask of the same image says."""
        if frame and grid.frame not in (None, frame):
            raise GeometryError("the masks are in different frames of reference. Write each by itself.")
        return Target(replace(grid, frame=grid.frame or frame or None), model, series, _usable(links, series, grid))

    def segments(self, segmentation: Segmentation) -> list[Segment]:
        """The segments on this grid."""
        move = align(segmentation.grid, self.grid)
        return [
            replace(part, mask=move.mask(part.mask), fraction=part.fraction and move.patch(part.fraction))
            for part in segmentation.segments
        ]

    def common(self, sop_class: str, creator: str, segments: list[Segment], image: Source | None) -> dict[str, Any]:
        """The elements that SEG and RTSTRUCT share. Every UID follows from the content, never from a clock."""
        digest = hashlib.sha256(self.grid.positions.tobytes() + self.grid.steps.tobytes())
        digest.update(repr((sop_class, creator, self.grid.shape, self.grid.frame, dict(self.links))).encode())
        for part in segments:
            digest.update(repr((part.structure, part.mask.box)).encode() + part.mask.bits)
            if part.fraction:
                digest.update(
                    repr((part.fraction.box, part.fraction.outside)).encode() + part.fraction.values.tobytes()
                )
        # Masks of one image file share a study, and so stay one case.
        alone = image and "StudyInstanceUID" not in self.parent
        elements = inherited(self.parent, content_hash(image.files) if image and alone else digest.hexdigest())
        digest.update(repr(elements).encode())
        return elements | {
            "SOPClassUID": sop_class,
            "SOPInstanceUID": derived_uid("instance", digest.digest()),
            "SeriesInstanceUID": derived_uid("series", digest.digest()),
            "SeriesNumber": 300,
            "SeriesDescription": fitted(creator) or None,
            "InstanceNumber": 1,
            "FrameOfReferenceUID": self.grid.frame or invented_frame(self.grid.unit, elements["StudyInstanceUID"]),
            "PositionReferenceIndicator": "",
        }


def slices_at(grid: Grid, points: ArrayLike) -> list[int]:
    """The slice that each point lies on, or -1."""
    depths = grid.to_index(np.reshape(points, (-1, 3)))[:, 0]
    slices = np.rint(depths)
    return list(map(int, np.where(np.abs(depths - slices) <= TOLERANCE, slices, -1)))


def _usable(links: Mapping[int, Link], series: str, grid: Grid) -> dict[int, Link]:
    """De-identifiers sometimes empty a UID, and a reference cannot do without any."""
    return {at: links[at] for at in sorted(links) if series and all(links[at][:2]) and 0 <= at < grid.shape[0]}
