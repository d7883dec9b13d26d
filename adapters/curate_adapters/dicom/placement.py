"""Putting the frames of a SEG on a grid, by their positions or else by the slices that they refer to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from curate.errors import GeometryError
from curate.grid import TOLERANCE, Array, Grid, Triple, triple
from curate.mask import Mask
from curate_adapters.dicom.header import Frame
from curate_adapters.dicom.planes import gaps, in_plane_steps, normal_of, stacked, with_omitted
from curate_adapters.dicom.stack import Stack


class Place(NamedTuple):
    """The voxel index of a frame's first pixel, and how the index changes by row and by column."""

    origin: Triple
    down: Triple = (0, 1, 0)
    across: Triple = (0, 0, 1)

    def put(self, flat: Mask) -> Mask:
        """From a mask on the frame's one slice."""
        if (self.down, self.across) == ((0, 1, 0), (0, 0, 1)):
            return Mask(flat.box.shifted(self.origin), flat.bits)
        moves = np.array([self.down, self.across])
        row, column = np.abs(moves).argmax(axis=1)
        voxels = flat.dense()[:, :: moves[0, row], :: moves[1, column]]
        corners = self.origin + np.array([flat.box.start[1:], np.subtract(flat.box.stop[1:], 1)]) @ moves
        return Mask.of(np.moveaxis(voxels, (1, 2), (row, column)), corners.min(axis=0))


def by_position(frames: Sequence[Frame], shape: tuple[int, int], grid: Grid) -> list[Place] | None:
    """None unless every pixel of every frame lies on a voxel centre, inside the grid or beyond it."""
    if not frames:
        return []
    steps, positions = in_plane_steps(frames), np.array([frame.position for frame in frames], float)
    moves = np.rint(steps @ np.linalg.inv(grid.steps))
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * np.subtract(shape, 1)
    landed = grid.to_index((positions[:, None] + corners @ steps).reshape(-1, 3)).reshape(-1, 4, 3)
    origins = np.rint(landed[:, 0])
    on_voxels = np.abs(landed - origins[:, None] - corners @ moves).max() <= TOLERANCE
    # A tenth of a wide gap is far more than a tenth of a voxel.
    off_plane = np.abs((positions - grid.to_world(origins)) @ normal_of(grid.steps)).max()
    on_voxels &= off_plane <= TOLERANCE * min(gaps(grid), default=grid.spacing[0])
    along_axes = (np.abs(moves).sum(axis=2) == 1).all() and np.abs(moves).sum(axis=1).max() == 1
    if not (on_voxels and along_axes) or _is_coarser(frames[0], origins, moves[0], grid):
        return None
    return [Place(triple(origin), *map(triple, move)) for origin, move in zip(origins.tolist(), moves.tolist())]


def by_reference(frames: Sequence[Frame], shape: tuple[int, int], grid: Grid, stack: Stack | None) -> list[Place]:
    if shape != grid.shape[1:]:
        raise GeometryError(
            f"it is {shape[1]}×{shape[0]} pixels but the image is {grid.shape[2]}×{grid.shape[1]}, and it does not "
            "say where it belongs. Use the image it was drawn on."
        )
    slices = [stack.slices_of(frame.sources) if stack else {0} for frame in frames]
    if any(len(found) != 1 for found in slices):
        raise GeometryError(
            "it has no position on this image and does not refer to its slices. Use the image it was drawn on."
        )
    return [Place((index, 0, 0)) for (index,) in slices]


def own_grid(frames: Sequence[Frame], shape: tuple[int, int], frame_of_reference: str, complete: bool) -> Grid:
    """The grid that placed frames describe. If they are `complete`, no slice was omitted unless a spacing says so."""
    grid, slices = stacked(frames, shape, frame_of_reference)
    if np.abs(np.array([frame.position for frame in frames]) - grid.positions[slices]).max() > TOLERANCE * min(
        grid.spacing
    ):
        raise GeometryError(
            "it has frames side by side in one plane, which only their image can place. Give the image."
        )
    if grid.shape[0] == 1:
        return grid
    gap, thickness = float(gaps(grid).min()), frames[0].thickness
    # Scanners leave narrow gaps between slices. Wide ones are slices that a rater skipped.
    guesses = (thickness, gap) if gap > 2.5 * thickness else (gap, thickness)
    return with_omitted(grid, (frames[0].between, *(() if complete else guesses)))


def own_slices(frames: Sequence[Frame]) -> list[int]:
    """The slice of each frame that has neither a position nor an image: its source's frame, or else its source."""
    sources = [frame.sources[0] if frame.sources else ("", 0) for frame in frames]
    if len({uid for uid, _ in sources}) == 1:
        return [max(number - 1, 0) for _, number in sources]
    order = {source: index for index, source in enumerate(sorted(set(sources)))}
    return [order[source] for source in sources]


def _is_coarser(frame: Frame, origins: Array, moves: Array, grid: Grid) -> bool:
    """Whether the frames are thick slices that happen to coincide with every few of the grid's thin ones."""
    axis = int(np.abs(moves).sum(axis=0).argmin())
    slices = np.unique(origins[:, axis])
    stated = min(filter(None, (frame.between, frame.thickness)), default=0)
    return grid.is_regular and len(slices) > 1 and np.diff(slices).min() > 1 and stated > 1.5 * grid.spacing[axis]
