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
from curate_adapters.dicom.encoding import derived_uid, one_line
from curate_adapters.dicom.identity import inherited_elements, invented_frame
from curate_adapters.dicom.parsing import parse
from curate_adapters.dicom.stack import Stack


class Link(NamedTuple):
    """A reference to one slice of an image."""

    sop_class: str
    uid: str
    frame: int = 0

    def item(self) -> dict[str, Any]:
        """Return the reference as an item of a sequence."""
        return {
            "ReferencedSOPClassUID": self.sop_class,
            "ReferencedSOPInstanceUID": self.uid,
            "ReferencedFrameNumber": self.frame or None,
        }


@dataclass(frozen=True, eq=False)
class Destination:
    """The grid that a mask is written on, with the patient and the slices that its file names."""

    grid: Grid
    parent: Dataset = field(default_factory=Dataset)
    """This header lends its patient and study."""
    series: str = ""
    links: Mapping[int, Link] = field(default_factory=dict)
    """These references are keyed by the index of their slice."""
    is_image: bool = False
    """Whether the grid is the linked image's own, pixel for pixel."""

    @staticmethod
    def of(stack: Stack) -> Destination:
        """Return the destination of a mask whose DICOM image is at hand."""
        first = stack.slices[0].header
        links = {index: Link(part.header.sop_class, *part.reference) for index, part in enumerate(stack.slices)}
        parent = parse(first.pixels.path)[0]
        return Destination(stack.grid, parent, first.series, _usable(links, first.series, stack.grid), is_image=True)

    @staticmethod
    def like(model: Dataset, grid: Grid, frame: str, series: str, links: Mapping[int, Link]) -> Destination:
        """Return the destination on `grid` from what another mask of the same image says."""
        if frame and grid.frame not in (None, frame):
            raise GeometryError("the masks are in different frames of reference. Write each by itself.")
        return Destination(
            replace(grid, frame=grid.frame or frame or None), model, series, _usable(links, series, grid)
        )

    def segments(self, segmentation: Segmentation) -> list[Segment]:
        """Return the segments moved to this grid."""
        move = align(segmentation.grid, self.grid)
        return [
            replace(part, mask=move.mask(part.mask), fraction=part.fraction and move.patch(part.fraction))
            for part in segmentation.segments
        ]

    def common(self, sop_class: str, creator: str, segments: list[Segment], image: Source | None) -> dict[str, Any]:
        """Return the elements that SEG and RTSTRUCT share. Every UID follows from the content, never from a clock."""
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
        elements = inherited_elements(self.parent, content_hash(image.files) if image and alone else digest.hexdigest())
        digest.update(repr(elements).encode())
        return elements | {
            "SOPClassUID": sop_class,
            "SOPInstanceUID": derived_uid("instance", digest.digest()),
            "SeriesInstanceUID": derived_uid("series", digest.digest()),
            "SeriesNumber": 300,
            "SeriesDescription": one_line(creator) or None,
            "InstanceNumber": 1,
            "FrameOfReferenceUID": self.grid.frame or invented_frame(self.grid.unit, elements["StudyInstanceUID"]),
            "PositionReferenceIndicator": "",
        }


def slices_at(grid: Grid, points: ArrayLike) -> list[int]:
    """Return the slice that each point lies on, or -1 if it lies between two."""
    depths = grid.to_index(np.reshape(points, (-1, 3)))[:, 0]
    slices = np.rint(depths)
    return list(map(int, np.where(np.abs(depths - slices) <= TOLERANCE, slices, -1)))


def _usable(links: Mapping[int, Link], series: str, grid: Grid) -> dict[int, Link]:
    """Return the links that are complete and on the grid, in order. De-identifiers sometimes empty a UID."""
    if not series:
        return {}
    return {
        index: link
        for index, link in sorted(links.items())
        if link.sop_class and link.uid and 0 <= index < grid.shape[0]
    }
