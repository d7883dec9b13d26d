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
from curate.formats import Segment, Segmentation, Source, blaming
from curate.grid import TOLERANCE, Grid
from curate_adapters.dicom import rtstruct_reading
from curate_adapters.dicom.encoding import derived_uid, one_line
from curate_adapters.dicom.identity import inherited_elements, invented_frame
from curate_adapters.dicom.parsing import ascii_text, items, number, parse
from curate_adapters.dicom.planes import in_plane_steps, turned_like
from curate_adapters.dicom.seg_placement import own_slices
from curate_adapters.dicom.seg_reading import SegFile
from curate_adapters.dicom.stack import Stack, dicom_stack


class Link(NamedTuple):
    """A reference to one slice of an image."""

    sop_class: str
    uid: str
    frame: int = 0

    @staticmethod
    def of(item: Dataset) -> Link:
        """Return the reference in an item of a sequence."""
        uids = ascii_text(item, "ReferencedSOPClassUID"), ascii_text(item, "ReferencedSOPInstanceUID")
        return Link(*uids, int(number(item, "ReferencedFrameNumber")))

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
    def find(grid: Grid, like: Source | None, image: Source | None) -> Destination:
        """Return the destination of a mask on `grid`.

        Without a DICOM image, the patient and the references of the SEG or RTSTRUCT `like` stand in for it.
        """
        if stack := dicom_stack(image):
            return _of_image(stack)
        if like is None:
            return Destination(grid)
        with blaming(like):
            if like.format == "rtstruct":
                return _like_rtstruct(rtstruct_reading.structure_set(like), grid)
            return _like_seg(SegFile.of(like.path), grid)

    def segments(self, segmentation: Segmentation) -> list[Segment]:
        """Return the segments moved to this grid."""
        move = align(segmentation.grid, self.grid)
        return [
            replace(part, mask=move.mask(part.mask), fraction=part.fraction and move.patch(part.fraction))
            for part in segmentation.segments
        ]

    def common(self, sop_class: str, creator: str, segments: list[Segment], image: Source | None) -> dict[str, Any]:
        """Return the elements that SEG and RTSTRUCT share. Every UID follows from the content, never from a clock."""
        links = [(index, *link) for index, link in self.links.items()]
        digest = hashlib.sha256(self.grid.positions.tobytes() + self.grid.steps.tobytes())
        digest.update(repr((sop_class, creator, self.grid.shape, self.grid.frame, links)).encode())
        for part in segments:
            digest.update(repr((part.structure.to_record(), part.mask.box)).encode() + part.mask.bits)
            if part.fraction:
                digest.update(
                    repr((part.fraction.box, part.fraction.outside)).encode() + part.fraction.values.tobytes()
                )
        subject = digest.hexdigest()
        if image and "StudyInstanceUID" not in self.parent:
            # Masks of one image file share a study, and so stay one case.
            subject = content_hash(image.files)
        elements = inherited_elements(self.parent, subject)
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


def _of_image(stack: Stack) -> Destination:
    first = stack.slices[0].header
    links = {index: Link(part.header.sop_class, *part.reference) for index, part in enumerate(stack.slices)}
    parent = parse(first.pixels.path)[0]
    return Destination(stack.grid, parent, first.series, _usable(links, first.series, stack.grid), is_image=True)


def _like_seg(model: SegFile, grid: Grid) -> Destination:
    frames = [frame for frame in model.header.frames if frame.sources]
    slices = []
    if grid.unit == "mm" and all(frame.is_placed for frame in model.header.frames):
        grid = turned_like(grid, in_plane_steps(model.header.frames[:1])[0])
        slices = _slices_at(grid, [frame.position for frame in frames])
    elif frames and grid.unit == "px":
        slices = own_slices(frames)
    series = next(iter(items(model.dataset, "ReferencedSeriesSequence")), Dataset())
    classes = {link.uid: link.sop_class for link in map(Link.of, items(series, "ReferencedInstanceSequence"))}
    links = {}
    for index, frame in zip(slices, frames):
        uid, frame_number = frame.sources[0]
        links[index] = Link(classes.get(uid, ""), uid, frame_number)
    return _like(model.dataset, grid, model.frame_of_reference, series, links)


def _like_rtstruct(model: Dataset, grid: Grid) -> Destination:
    rois = rtstruct_reading.rois_of(model).values()
    # The ROI with the most contours gives the planes, since a minor one may lie anywhere.
    grid = rtstruct_reading.parallel_to_contours(grid, max((roi.polygons for roi in rois), key=len, default=[]))
    points, drawn_on = [], []
    for contour in items(model, "ROIContourSequence", "ContourSequence"):
        for item in items(contour, "ContourImageSequence"):
            for first_point in rtstruct_reading.contour_points(contour)[:1]:
                points.append(first_point)
                drawn_on.append(Link.of(item))
    series = next(iter(items(model, *rtstruct_reading.REFERENCED_SERIES)), Dataset())
    frame = min({roi.frame_of_reference for roi in rois if not roi.is_open} - {""}, default="")
    return _like(model, grid, frame, series, dict(zip(_slices_at(grid, points), drawn_on)))


def _like(model: Dataset, grid: Grid, frame: str, listed: Dataset, links: Mapping[int, Link]) -> Destination:
    """Return the destination on `grid` from what another mask says, which lists its image's series in `listed`."""
    if frame and grid.frame not in (None, frame):
        raise GeometryError("the masks are in different frames of reference. Write each by itself.")
    grid, series = replace(grid, frame=grid.frame or frame or None), ascii_text(listed, "SeriesInstanceUID")
    return Destination(grid, model, series, _usable(links, series, grid))


def _slices_at(grid: Grid, points: ArrayLike) -> list[int]:
    """Return the slice that each point lies on, or -1 if it lies between two."""
    depths = grid.to_index(np.reshape(points, (-1, 3)))[:, 0]
    slices = np.rint(depths)
    return list(map(int, np.where(np.abs(depths - slices) <= TOLERANCE, slices, -1)))


def _usable(links: Mapping[int, Link], series: str, grid: Grid) -> dict[int, Link]:
    """Return the links that are complete and on the grid, in order. De-identifiers sometimes empty a UID."""
    complete = {index: link for index, link in sorted(links.items()) if series and link.sop_class and link.uid}
    return {index: link for index, link in complete.items() if 0 <= index < grid.shape[0]}
