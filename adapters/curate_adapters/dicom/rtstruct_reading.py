"""Reading an RTSTRUCT: contours are placed by position and filled at voxel centres."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from curate.alignment import RESAMPLE_ADVICE, align
from curate.errors import GeometryError, InputError, UsageError
from curate.formats import Segment, Segmentation, Source
from curate.grid import Array, Grid, triple
from curate.mask import Mask
from curate.model import Structure
from curate_adapters.dicom.contours import fill
from curate_adapters.dicom.header import Reference, parse_as, references
from curate_adapters.dicom.identity import creator, invented_frame, is_ours
from curate_adapters.dicom.parsing import CUT_OFF, ascii_text, ignoring_warnings, items, number, numbers, text
from curate_adapters.dicom.planes import OTHER_FRAME, gaps, grid_through, normal_of, with_omitted_slices
from curate_adapters.dicom.stack import Stack, dicom_stack, image_grid
from curate_adapters.dicom.structures import read_structure

OFF_PLANE = 0.2
"""A contour may lie this share of a slice off it, since planning systems round positions to a tenth of a millimetre."""

REFERENCED_SERIES = ("ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence")

_SURROUNDINGS = ("SUPPORT", "FIXATION", "BOLUS", "EXTERNAL")
"""These types are the couch, masks, padding and the body's outline, which are often drawn beyond the image."""


class Roi(NamedTuple):
    """One region of interest, with its closed contours in LPS millimetres."""

    structure: Structure
    polygons: list[Array]
    type: str
    """This is its interpreted type, such as GTV or ORGAN."""
    is_open: bool
    """Whether it has only points and open lines."""
    frame_of_reference: str
    drawn_on: frozenset[Reference]
    """Its contours refer to these slices, or else the file as a whole does."""


@ignoring_warnings()
def read(source: Source, image: Source | None) -> Segmentation:
    """Read an RTSTRUCT on its image. An ROI that cannot be placed gets a problem, which costs the others nothing."""
    dataset = structure_set(source)
    if image is None:
        raise UsageError(
            "it holds contours, which only their image turns into voxels. Put its series in the folder that is "
            "ingested, or name it with `curate convert --image`."
        )
    stack = dicom_stack(image)
    grid = image_grid(image, stack, is_ours(dataset))
    if grid.unit == "px":
        raise GeometryError("its image has no position in the world. Use the series that it was drawn on.")
    rois = rois_of(dataset)
    left_out = _left_out(rois, grid)
    notes = tuple(f"'{rois[key].structure.name}' is left out: {reason}." for key, reason in left_out.items())
    rois = {key: roi for key, roi in rois.items() if key not in left_out}

    problems: dict[int, str] = {}
    planes: dict[int, Grid] = {}
    # One orientation decides a voxel centre that lies right on a contour, however the image is stored.
    canonical = grid.canonical()
    for key, roi in rois.items():
        try:
            _check_frame(roi, grid, stack)
            planes[key] = parallel_to_contours(canonical, roi.polygons)
        except GeometryError as error:
            problems[key] = str(error)
    offsets = {key: _off_planes(own, rois[key].polygons) for key, own in planes.items()}
    if source.options.get("resample") and any(offsets.values()):
        polygons = [polygon for key in planes for polygon in rois[key].polygons]
        grid = _contour_planes(parallel_to_contours(canonical, polygons), polygons)
        planes, offsets = dict.fromkeys(planes, grid), dict.fromkeys(planes)

    masks, way_back = {}, cache(lambda own: align(own, grid))
    for key, own in planes.items():
        name, polygons = rois[key].structure.name, rois[key].polygons
        if offsets[key]:
            problems[key] = (
                f"the contours of '{name}' lie up to {offsets[key]:.2f} mm off the image's slices. Check that the "
                f"image is complete. {RESAMPLE_ADVICE}"
            )
        elif excess := _excess(polygons, own):
            problems[key] = (
                f"'{name}' reaches up to {excess:.1f} mm outside the image. "
                "Check that it belongs to this image, and that the image is complete."
            )
        else:
            masks[key] = way_back(own).mask(_filled(polygons, own))
    segments = (
        Segment(roi.structure, masks.get(key, Mask()), str(key), problem=problems.get(key, ""))
        for key, roi in rois.items()
    )
    return Segmentation(grid, tuple(segments), creator(dataset), notes=notes)


def _check_frame(roi: Roi, grid: Grid, stack: Stack | None) -> None:
    """Refuse an ROI in another frame of reference, unless every slice that it refers to is one of the image's.

    Some libraries make up a frame of reference, and some de-identifiers replace it in only one of the files.
    """
    is_other = roi.polygons and grid.frame and roi.frame_of_reference not in ("", grid.frame)
    if is_other and not (stack and stack.holds_all(roi.drawn_on)):
        raise GeometryError(OTHER_FRAME)


def contour_points(contour: Dataset) -> Array:
    """Return a contour's (n, 3) points."""
    values = np.array(numbers(contour, "ContourData"))
    if values.size % 3:
        raise InputError("one of its contours is not a list of points. Export it again.")
    return values.reshape(-1, 3)


def structure_set(source: Source) -> Dataset:
    """Return the parsed file, after checking that it is a whole RTSTRUCT."""
    dataset = parse_as(source.path, "rtstruct")[0]
    if "ROIContourSequence" not in dataset or "StructureSetROISequence" not in dataset:
        raise InputError(f"it has no contours, as if {CUT_OFF}")
    return dataset


def rois_of(dataset: Dataset) -> dict[int, Roi]:
    """Return the ROIs by their numbers."""
    drawings: dict[int, list[Dataset]] = defaultdict(list)
    for item in items(dataset, "ROIContourSequence"):
        drawings[int(item.ReferencedROINumber)].append(item)
    observed = {int(number(item, "ReferencedROINumber")): item for item in items(dataset, "RTROIObservationsSequence")}
    rois, invented = {}, invented_frame("mm", ascii_text(dataset, "StudyInstanceUID"))
    listed = frozenset(references(dataset, *REFERENCED_SERIES, "ContourImageSequence"))
    for item in items(dataset, "StructureSetROISequence"):
        key = int(item.ROINumber)
        if key in rois:
            raise InputError(f"two of its structures have the number {key}. Export it again.")
        contours = [contour for drawing in drawings[key] for contour in items(drawing, "ContourSequence")]
        closed = [contour_points(contour) for contour in contours if is_closed(contour)]
        colour = numbers(drawings[key][0], "ROIDisplayColor") if drawings[key] else ()
        named = Structure(text(item, "ROIName"), key, triple(np.clip(colour, 0, 255)) if len(colour) == 3 else None)
        observation = observed.get(key, Dataset())
        frame = ascii_text(item, "ReferencedFrameOfReferenceUID")
        drawn_on = frozenset(found for contour in contours for found in references(contour, "ContourImageSequence"))
        rois[key] = Roi(
            read_structure(item, named, observation, "RTROIIdentificationCodeSequence"),
            _distinct(points for points in closed if len(points) > 2),
            ascii_text(observation, "RTROIInterpretedType"),
            is_open=bool(contours) and not closed,
            frame_of_reference="" if frame == invented else frame,
            drawn_on=drawn_on or listed,
        )
    if stray := drawings.keys() - rois.keys():
        raise InputError(f"it has contours of ROI {min(stray)}, which it does not describe. Export it again.")
    return rois


def is_closed(contour: Dataset) -> bool:
    return not ascii_text(contour, "ContourGeometricType").startswith(("POINT", "OPEN"))


def parallel_to_contours(grid: Grid, polygons: Sequence[Array]) -> Grid:
    """Return the grid with its slices parallel to the contours, since a volume file may store them along any axis."""
    spread, inverse = np.zeros(3), np.linalg.inv(grid.steps)
    for polygon in polygons:
        spread = np.maximum(spread, np.ptp(polygon @ inverse, axis=0))
    is_flat_along = spread <= 2 * OFF_PLANE
    if is_flat_along[0]:
        return grid
    if not is_flat_along.any() or not grid.is_regular:
        raise GeometryError("its contours are turned against the image's slices. Use the image it was drawn on.")
    axis = int(spread.argmin())
    return grid.reoriented((axis, *(other for other in range(3) if other != axis)), [False] * 3)


def _distinct(polygons: Iterable[Array]) -> list[Array]:
    """Return the polygons without repeats, from any start and in either direction, which would cancel each other."""
    # The three coordinates of a point are compared as one block of 24 bytes.
    return list({frozenset(points.view("V24").ravel().tolist()): points for points in polygons}.values())


def _left_out(rois: Mapping[int, Roi], grid: Grid) -> dict[int, str]:
    """Return the reason for each ROI that cannot become voxels, and that nobody would miss."""
    has_others = any(roi.polygons for roi in rois.values() if roi.type not in _SURROUNDINGS)
    reasons = {}
    for key, roi in rois.items():
        if roi.is_open:
            reasons[key] = "points and open lines enclose no voxels"
        elif has_others and roi.type in _SURROUNDINGS:
            # Contours that are turned against the slices get their problem later.
            with suppress(GeometryError):
                if _excess(roi.polygons, parallel_to_contours(grid, roi.polygons)):
                    reasons[key] = "it surrounds the patient and reaches outside the image"
    return reasons


def _off_planes(grid: Grid, polygons: Sequence[Array]) -> float | None:
    """Return how many millimetres the contours lie off the slices, or None if each has its slice."""
    if not polygons:
        return None
    centres = np.array([polygon.mean(axis=0) for polygon in polygons])
    indices = grid.to_index(centres)
    indices[:, 0] = np.rint(indices[:, 0])
    off = float(np.abs((centres - grid.to_world(indices)) @ normal_of(grid.steps)).max())
    return off if off > OFF_PLANE * min(gaps(grid), default=grid.spacing[0]) else None


def _contour_planes(grid: Grid, polygons: Sequence[Array]) -> Grid:
    """Return a grid with the image's rows and columns on the contours' own planes, for resampling."""
    depths = np.sort(grid.to_index([polygon.mean(axis=0) for polygon in polygons])[:, 0])
    depths = depths[np.diff(depths, prepend=-np.inf) > 0.05]
    planes = grid_through(grid.to_world(np.outer(depths, (1, 0, 0))), grid.steps, grid.shape[1:], grid.frame)
    return with_omitted_slices(planes, [min(gaps(planes), default=0)])


def _excess(polygons: Sequence[Array], grid: Grid) -> float:
    """Return how many millimetres the contours reach outside the image, or 0 unless they enclose a voxel there."""
    if not polygons:
        return 0
    indices = grid.to_index(np.concatenate(polygons))
    excess = np.maximum(-0.5 - indices, indices - grid.shape + 0.5).max(axis=0)
    return float((excess * grid.spacing).max()) if (excess > (0, 0.499, 0.499)).any() else 0


def _filled(polygons: Sequence[Array], grid: Grid) -> Mask:
    """Return the voxels whose centres lie inside the contours."""
    if not polygons:
        return Mask()
    indices = grid.to_index(np.concatenate(polygons)).round(6)
    by_slice = defaultdict(list)
    for polygon in np.split(indices, np.cumsum([len(polygon) for polygon in polygons])[:-1]):
        by_slice[round(polygon[:, 0].mean())].append(polygon[:, 1:])
    return Mask.union(fill(found, index) for index, found in by_slice.items())
