"""What a written SEG or RTSTRUCT lies on and refers to."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset

from curate.alignment import align
from curate.files import content_hash
from curate.formats import Segment, Segmentation, Source
from curate.grid import TOLERANCE, Grid
from curate_adapters.dicom.encoding import derived_uid, fitted
from curate_adapters.dicom.identity import inherited
from curate_adapters.dicom.parsing import parse, plain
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
    """The header that lends its patient, study and frame of reference."""
    series: str = ""
    links: Mapping[int, Link] = field(default_factory=dict)
    """By slice."""
    is_image: bool = False
    """Whether the grid is the linked image's own, pixel for pixel."""

    @staticmethod
    def of(stack: Stack) -> Target:
        first = stack.slices[0].header
        links = {index: Link(part.header.sop_class, *part.reference) for index, part in enumerate(stack.slices)}
        return Target(stack.grid, parse(first.pixels.path)[0], first.series, links, is_image=True)

    def segments(self, segmentation: Segmentation) -> list[Segment]:
        """The segments on this grid."""
        if segmentation.grid is self.grid:
            return list(segmentation.segments)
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
        frame = plain(self.parent, "FrameOfReferenceUID") or self.grid.frame
        return elements | {
            "SOPClassUID": sop_class,
            "SOPInstanceUID": derived_uid("instance", digest.digest()),
            "SeriesInstanceUID": derived_uid("series", digest.digest()),
            "SeriesNumber": 300,
            "SeriesDescription": fitted(creator) or None,
            "InstanceNumber": 1,
            "FrameOfReferenceUID": frame or derived_uid(self.grid.unit, elements["StudyInstanceUID"]),
            "PositionReferenceIndicator": "",
        }


def slices_at(grid: Grid, points: Sequence[Sequence[float]]) -> list[int]:
    """The slice that each point lies on, or -1."""
    depths = grid.to_index(np.reshape(points, (-1, 3)))[:, 0]
    slices = np.rint(depths)
    return list(map(int, np.where((np.abs(depths - slices) <= TOLERANCE) & (slices < grid.shape[0]), slices, -1)))
