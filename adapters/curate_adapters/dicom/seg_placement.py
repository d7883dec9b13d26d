"""Putting the frames of a SEG on a grid, by their positions or else by the slices that they refer to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from curate.errors import GeometryError
from curate.grid import TOLERANCE, Array, Grid, Triple, triple
from curate.mask import Mask
from curate_adapters.dicom.header import Frame
from curate_adapters.dicom.planes import gaps, in_plane_steps, normal_of, stacked, with_omitted_slices
from curate_adapters.dicom.stack import Stack

_WIDEST_SCANNER_GAP = 2.5
"""Scanners space slices at most this many thicknesses apart. Wider gaps are slices that a rater skipped."""

_THICKER = 1.5
"""A frame this many times as thick as a slice belongs to another reconstruction."""


class Place(NamedTuple):
    """The voxel index of a frame's first pixel, and how the index changes by row and by column."""

    origin: Triple
    down: Triple = (0, 1, 0)
    across: Triple = (0, 0, 1)

    def put(self, flat: Mask) -> Mask:
        """Return a mask of the frame's own pixels as a mask on the grid."""
        if (self.down, self.across) == ((0, 1, 0), (0, 0, 1)):
            return Mask(flat.box.shifted(self.origin), flat.bits)
        moves = np.array([self.down, self.across])
        row, column = np.abs(moves).argmax(axis=1)
        voxels = flat.dense()[:, :: moves[0, row], :: moves[1, column]]
        corners = self.origin + np.array([flat.box.start[1:], np.subtract(flat.box.stop[1:], 1)]) @ moves
        return Mask.of(np.moveaxis(voxels, (1, 2), (row, column)), corners.min(axis=0))


def by_position(frames: Sequence[Frame], shape: Sequence[int], grid: Grid) -> list[Place] | None:
    """Return each frame's place, or None unless all pixels lie on voxel centres, inside the grid or beyond it."""
    if not frames:
        return []
    steps, positions = in_plane_steps(frames), np.array([frame.position for frame in frames], float)
    index_steps = np.rint(steps @ np.linalg.inv(grid.steps))
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * np.subtract(shape, 1)
    corner_indices = grid.to_index((positions[:, None] + corners @ steps).reshape(-1, 3)).reshape(-1, 4, 3)
    origins = np.rint(corner_indices[:, 0])

    on_voxels = np.abs(corner_indices - origins[:, None] - corners @ index_steps).max() <= TOLERANCE
    # Where slices are unevenly spaced, a tenth of a wide gap is far more than a tenth of a voxel.
    off_plane = np.abs((positions - grid.to_world(origins)) @ normal_of(grid.steps)).max()
    on_planes = off_plane <= TOLERANCE * min(gaps(grid), default=grid.spacing[0])
    one_voxel_a_step = (np.abs(index_steps).sum(axis=2) == 1).all()
    along_two_axes = np.abs(index_steps).sum(axis=1).max() == 1
    if not (on_voxels and on_planes and one_voxel_a_step and along_two_axes):
        return None
    if _is_coarser(frames[0], origins, index_steps[0], grid):
        return None
    return [Place(triple(origin), *map(triple, step)) for origin, step in zip(origins.tolist(), index_steps.tolist())]


def by_reference(frames: Sequence[Frame], shape: Sequence[int], grid: Grid, stack: Stack) -> list[Place]:
    """Return each frame's place as the whole slice that it refers to."""
    if tuple(shape) != grid.shape[1:]:
        raise GeometryError(
            f"it is {shape[1]}×{shape[0]} pixels but the image is {grid.shape[2]}×{grid.shape[1]}, and it does not "
            "say where it belongs. Use the image it was drawn on."
        )
    slices = [stack.slices_of(frame.sources) for frame in frames]
    if any(len(found) != 1 for found in slices):
        raise GeometryError(
            "it has no position on this image and does not refer to its slices. Use the image it was drawn on."
        )
    return [Place((index, 0, 0)) for (index,) in slices]


def own_grid(frames: Sequence[Frame], shape: Sequence[int], frame_of_reference: str, complete: bool) -> Grid:
    """Return the grid that placed frames describe.

    If the frames are `complete`, no slice is taken to be omitted unless Spacing Between Slices says so.
    """
    grid, slices = stacked(frames, shape, frame_of_reference)
    offsets = np.array([frame.position for frame in frames]) - grid.positions[slices]
    if np.abs(offsets).max() > TOLERANCE * min(grid.spacing):
        raise GeometryError(
            "it has frames side by side in one plane, which only their image can place. Give the image."
        )
    if grid.shape[0] == 1:
        return grid
    gap, thickness = float(gaps(grid).min()), frames[0].thickness
    spacings = [frames[0].between]
    if not complete:
        spacings += [thickness, gap] if gap > _WIDEST_SCANNER_GAP * thickness else [gap, thickness]
    return with_omitted_slices(grid, spacings)


def own_slices(frames: Sequence[Frame]) -> list[int]:
    """Return the slice of each frame that has neither a position nor an image.

    That is the number of its source's frame if all share one source, or else the rank of its source.
    """
    sources = [frame.sources[0] if frame.sources else ("", 0) for frame in frames]
    if len({uid for uid, _ in sources}) == 1:
        return [max(number - 1, 0) for _, number in sources]
    order = {source: index for index, source in enumerate(sorted(set(sources)))}
    return [order[source] for source in sources]


def _is_coarser(frame: Frame, origins: Array, moves: Array, grid: Grid) -> bool:
    """Return whether the frames are thick slices that happen to coincide with every few of the grid's thin ones."""
    axis = int(np.abs(moves).sum(axis=0).argmin())
    slices = np.unique(origins[:, axis])
    stated = min(filter(None, (frame.between, frame.thickness)), default=0)
    return grid.is_regular and len(slices) > 1 and np.diff(slices).min() > 1 and stated > _THICKER * grid.spacing[axis]
