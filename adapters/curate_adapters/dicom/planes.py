"""Converting between the planes that frames lie on and a grid."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from curate.errors import ExportError, GeometryError
from curate.grid import TOLERANCE, Array, Grid, check_shape
from curate_adapters.dicom.header import Frame

SAME_PLANE = 0.005
"""Planes this many millimetres apart are one. It is more than decimal strings lose, and less than any slice spacing."""

OTHER_FRAME = "it is in another frame of reference than the image. Use the image it was drawn on."


def in_plane_steps(frames: Sequence[Frame]) -> Array:
    """Return each frame's vectors to the next row and the next column, as (frames, 2, 3)."""
    directions = np.array([frame.orientation for frame in frames], float).reshape(-1, 2, 3)[:, ::-1]
    # Rounded cosines are not quite of length 1, which would add up along a row.
    directions /= np.linalg.norm(directions, axis=2, keepdims=True).clip(min=1e-9)
    steps: Array = directions * np.array([frame.spacing for frame in frames], float)[:, :, None]
    return steps


def normal_of(steps: Array) -> Array:
    """Return the unit vector across a plane, by DICOM's right-hand rule, from its steps to the next row and column."""
    normal = np.cross(steps[-1], steps[-2])
    length = np.linalg.norm(normal)
    if not length > 0:
        raise GeometryError("its pixel spacing or orientation is zero or not a number. Export it again.")
    return np.asarray(normal / length)


def are_alike(steps: Array, other: Array, shape: Sequence[int]) -> Array:
    """Return whether planes with these steps and one origin would have their far corners at the same place."""
    drift = (np.linalg.norm(steps - other, axis=-1) * shape).sum(axis=-1)
    return np.asarray(drift <= TOLERANCE * np.linalg.norm(other, axis=-1).min())


def depth_ranks(depths: Array) -> Array:
    """Return the rank of each depth among the distinct ones."""
    order = np.argsort(depths, kind="stable")
    ranks = np.empty(len(depths), int)
    ranks[order] = np.cumsum(np.diff(depths[order], prepend=depths[order[0]]) > SAME_PLANE)
    return ranks


def stacked(frames: Sequence[Frame], shape: Sequence[int], frame_of_reference: str) -> tuple[Grid, Array]:
    """Return the grid of the frames' distinct planes, and the slice of each frame."""
    steps, positions = in_plane_steps(frames), np.array([frame.position for frame in frames], float)
    normal = normal_of(steps[0])
    if not are_alike(steps, steps[0], shape).all():
        raise GeometryError("its slices differ in orientation or pixel spacing. Keep one stack of parallel slices.")
    slices = depth_ranks(positions @ normal)
    first = np.unique(slices, return_index=True)[1]
    thickness_step = normal * (frames[0].between or frames[0].thickness or 1)
    all_steps = np.vstack([thickness_step, steps[first[0]]])
    return grid_through(positions[first], all_steps, shape, frame_of_reference or None), slices


def with_omitted_slices(grid: Grid, spacings: Sequence[float]) -> Grid:
    """Return the grid with omitted slices put back, by the first of the spacings that explains its gaps."""
    depths = (grid.positions - grid.positions[0]) @ normal_of(grid.steps)
    for spacing in filter(None, spacings):
        counts = np.rint(np.diff(depths) / spacing)
        if not counts.size or counts.min() < 1 or abs(depths[-1] / counts.sum() / spacing - 1) > TOLERANCE:
            continue
        slices = np.concatenate([[0], counts.cumsum()])
        if np.abs(depths / depths[-1] * slices[-1] - slices).max() <= TOLERANCE:
            check_shape((int(slices[-1]) + 1, *grid.shape[1:]))
            positions = np.column_stack([np.interp(np.arange(slices[-1] + 1), slices, x) for x in grid.positions.T])
            return grid_through(positions, grid.steps, grid.shape[1:], grid.frame)
    return grid


def gaps(grid: Grid) -> Array:
    """Return the distances between neighbouring planes."""
    return np.abs(np.diff(grid.positions @ normal_of(grid.steps)))


def shared_geometry(grid: Grid) -> Frame:
    """Return what all slices of a grid share, in DICOM's terms. Only an even stack has a spacing between slices."""
    down, across = grid.steps[1:] / np.array(grid.spacing[1:])[:, None]
    if abs(down @ across) > 1e-4:
        raise ExportError("DICOM cannot hold slices whose rows and columns are not at right angles. Use NIfTI or NRRD.")
    step = float(abs(grid.steps[0] @ normal_of(grid.steps)))
    shared = Frame(orientation=(*across.tolist(), *down.tolist()), spacing=grid.spacing[1:])
    if grid.is_regular:
        return shared._replace(between=step, thickness=step)
    return shared._replace(thickness=float(gaps(grid).min()))


def turned_like(grid: Grid, steps: Array) -> Grid:
    """Return a grid of the same voxels whose rows and columns run as nearly as they can along `steps`."""
    cosines = np.vstack([normal_of(steps), steps[-2:]]) @ (grid.steps / np.array(grid.spacing)[:, None]).T
    row = int(np.abs(cosines[1]).argmax())
    column = max({0, 1, 2} - {row}, key=lambda axis: abs(cosines[2, axis]))
    axes = (3 - row - column, row, column)
    return grid.reoriented(axes, [bool(cosines[new, old] < 0) for new, old in enumerate(axes)])


def grid_through(positions: Array, steps: Array, shape: Sequence[int], frame: str | None) -> Grid:
    """Return the grid with a slice at each position.

    `steps` gives the step between slices only if there is just one.
    """
    grid = Grid((len(positions), shape[0], shape[1]), positions, steps, "mm", frame)
    if len(positions) == 1:
        return grid
    return replace(grid, steps=np.vstack([(positions[-1] - positions[0]) / (len(positions) - 1), steps[1:]]))
