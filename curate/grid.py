"""Where voxels lie. Arrays are always (slice, row, column); the world is always LPS."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import add, sub
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from curate.errors import GeometryError, InputError

type Array = NDArray[Any]
type Triple = tuple[int, int, int]
type Spacing = tuple[float, float, float]

TOLERANCE = 0.1
"""Voxel centres closer than this fraction of a voxel are the same point."""

MAX_VOXELS = 2**31
"""The largest grid that is accepted, which is eight times a 512×512×1000 CT."""

MAX_SIDE = 2**16


def triple(values: Iterable[Any]) -> Triple:
    first, second, third = values
    return int(first), int(second), int(third)


def check_shape(shape: Sequence[int]) -> None:
    """Refuse an absurd size from a header, before any memory is spent on it."""
    sides = [int(side) for side in shape]
    if min(sides) < 1 or max(sides) > MAX_SIDE or math.prod(sides) > MAX_VOXELS:
        raise InputError(
            f"its header claims {'×'.join(map(str, sides))} voxels; the limits are 1 to {MAX_SIDE:,} a side and "
            f"{MAX_VOXELS:,} in all. Export it again if it is damaged, or crop it if it is that large."
        )


@dataclass(frozen=True)
class Box:
    """A half-open block of voxel indices."""

    start: Triple = (0, 0, 0)
    stop: Triple = (0, 0, 0)

    @staticmethod
    def around(boxes: Iterable[Box]) -> Box:
        filled = [box for box in boxes if box.size]
        if len(filled) < 2:
            return filled[0] if filled else _NO_BOX
        starts, stops = zip(*(box.start for box in filled)), zip(*(box.stop for box in filled))
        return Box(triple(map(min, starts)), triple(map(max, stops)))

    @cached_property
    def shape(self) -> Triple:
        start, stop = self.start, self.stop
        return max(stop[0] - start[0], 0), max(stop[1] - start[1], 0), max(stop[2] - start[2], 0)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    def within(self, outer: Box) -> tuple[slice, ...]:
        """The index of this box in an array that covers `outer`."""
        start, stop, (z, y, x) = self.start, self.stop, outer.start
        return slice(start[0] - z, stop[0] - z), slice(start[1] - y, stop[1] - y), slice(start[2] - x, stop[2] - x)

    def shifted(self, offset: Sequence[int]) -> Box:
        return Box(triple(map(add, self.start, offset)), triple(map(add, self.stop, offset)))

    def spanning(self, first: int, stop: int) -> Box:
        """The same rows and columns, on the slices from `first` up to `stop`."""
        return Box((first, *self.start[1:]), (stop, *self.stop[1:]))

    def grown(self, margin: Sequence[int]) -> Box:
        """The box widened on every side, possibly beyond the grid. An empty box stays empty."""
        if not self.size:
            return self
        return Box(triple(map(sub, self.start, margin)), triple(map(add, self.stop, margin)))

    def __and__(self, other: Box) -> Box:
        ours, theirs = self.start, other.start
        start = int(max(ours[0], theirs[0])), int(max(ours[1], theirs[1])), int(max(ours[2], theirs[2]))
        ours, theirs = self.stop, other.stop
        stop = int(min(ours[0], theirs[0])), int(min(ours[1], theirs[1])), int(min(ours[2], theirs[2]))
        return Box(start, stop) if start[0] < stop[0] and start[1] < stop[1] and start[2] < stop[2] else _NO_BOX


_NO_BOX = Box()


@dataclass(frozen=True, eq=False)
class Alternative:
    """A second place for a file's voxels, at which other programs read them and save the masks drawn on them."""

    transform: Array
    """This 4×4 matrix takes a voxel's position to its other one."""
    conflict: str = ""
    """If the file states both places, this says so, as in "qform and sform disagree".

    It is empty if programs only differ in their habits, as when they ignore the file's unit.
    """
    preferred_by_itk: bool = True
    """Whether ITK is among those programs. A new file that states both places must lead it to the same choice."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A stack of parallel slices, each at its own position, so that tilt and uneven gaps are kept."""

    shape: Triple
    positions: Array
    """(slices, 3): the centre of each slice's first voxel, in order along the stack."""
    steps: Array
    """(3, 3): the world vector to the next slice (on average, or its thickness), row and column."""
    unit: Literal["mm", "px"] = "mm"
    """`px` is a picture that has no place in the world."""
    frame: str | None = None
    """The DICOM frame of reference, where the file names one."""
    placed: bool = True
    """It is False for a picture whose file gives the size of its pixels, but no position."""
    alternative: Alternative | None = None

    def __post_init__(self) -> None:
        check_shape(self.shape)
        finite = np.isfinite(self.positions).all() and np.isfinite(self.steps).all()
        if not finite or abs(np.linalg.det(self.steps)) <= 1e-6 * math.prod(self.spacing):
            raise GeometryError("its voxel spacing or orientation is zero or not a number. Export it again.")
        if (np.diff(self.positions @ self._normal) <= 0).any():
            raise GeometryError("two of its slices lie at one position. Keep one time point or echo per series.")

    @staticmethod
    def from_affine(shape: Sequence[int], affine: ArrayLike, frame: str | None = None) -> Grid:
        """The grid of a 4×4 matrix that maps (slice, row, column, 1) to LPS millimetres."""
        check_shape(shape)
        matrix = np.asarray(affine, float)
        positions = matrix[:3, 3] + np.outer(np.arange(shape[0]), matrix[:3, 0])
        return Grid(triple(shape), positions, matrix[:3, :3].T.copy(), "mm", frame)

    @staticmethod
    def plain(shape: Sequence[int], spacing: Sequence[float] | None = None) -> Grid:
        """Axial slices at the origin: in pixels, or in millimetres if a spacing is given."""
        affine = np.eye(4)
        affine[:3, :3] = np.diag((1.0, 1.0, 1.0) if spacing is None else spacing)[::-1]
        return replace(Grid.from_affine(shape, affine), unit="px" if spacing is None else "mm")

    def to_record(self) -> dict[str, Any]:
        """The fields as JSON values, by name."""
        other = self.alternative
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "positions": self.positions.tolist(),
            "steps": self.steps.tolist(),
            "alternative": other and vars(other) | {"transform": other.transform.tolist()},
        }

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> Grid:
        other = record["alternative"]
        restored: dict[str, Any] = {
            "shape": triple(record["shape"]),
            "positions": np.array(record["positions"]),
            "steps": np.array(record["steps"]),
            "alternative": other and Alternative(**other | {"transform": np.array(other["transform"])}),
        }
        return Grid(**{**record, **restored})

    @cached_property
    def box(self) -> Box:
        return Box((0, 0, 0), self.shape)

    @cached_property
    def voxel_key(self) -> tuple[Triple, bytes, bytes]:
        """Two grids have the same key if their voxels have the very same coordinates."""
        # Adding 0 turns -0.0 into 0.0.
        return self.shape, (self.positions + 0.0).tobytes(), (self.steps + 0.0).tobytes()

    @property
    def has_position(self) -> bool:
        """Whether the positions are places in the world. A picture's only measure distances."""
        return self.unit == "mm" and self.placed

    def at_alternative(self) -> Grid:
        """The same voxels at their alternative place, or this grid if they have none."""
        if self.alternative is None:
            return self
        turn, shift = self.alternative.transform[:3, :3].T, self.alternative.transform[:3, 3]
        return replace(self, positions=self.positions @ turn + shift, steps=self.steps @ turn, alternative=None)

    @cached_property
    def spacing(self) -> Spacing:
        between, row, column = np.linalg.norm(self.steps, axis=1).tolist()
        return between, row, column

    @cached_property
    def is_regular(self) -> bool:
        """Whether one affine describes every slice."""
        expected = self.positions[0] + np.outer(np.arange(self.shape[0]), self.steps[0])
        return bool(np.abs((self.positions - expected) @ np.linalg.inv(self.steps)).max() <= TOLERANCE)

    @property
    def affine(self) -> Array:
        """The inverse of `from_affine`; exact only if the grid `is_regular`."""
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.steps.T, self.positions[0]
        return matrix

    def to_world(self, indices: ArrayLike) -> Array:
        """The LPS positions of (n, 3) voxel indices, which may be fractions and may lie outside the grid."""
        index = np.asarray(indices, float)
        world: Array = self._origins(index[:, 0]) + index[:, 1:] @ self.steps[1:]
        return world

    def to_index(self, points: ArrayLike) -> Array:
        """The inverse of `to_world`."""
        world = np.asarray(points, float)
        depths, depth = self.positions @ self._normal, world @ self._normal
        beyond = (depth - np.clip(depth, depths[0], depths[-1])) / (self.steps[0] @ self._normal)
        slices = np.interp(depth, depths, np.arange(self.shape[0])) + beyond
        in_plane = (world - self._origins(slices)) @ np.linalg.pinv(self.steps[1:])
        return np.column_stack([slices, in_plane])

    def cropped(self, box: Box) -> Grid:
        """The grid of the voxels in `box`, which may reach beyond this grid."""
        check_shape(box.shape)
        corners = [(index, *box.start[1:]) for index in range(box.start[0], box.stop[0])]
        return replace(self, shape=box.shape, positions=self.to_world(corners))

    def reoriented(self, axes: Sequence[int], flips: Sequence[bool]) -> Grid:
        """The same voxels with new axis `i` along old axis `axes[i]`, backwards if `flips[i]`."""
        shape = triple(self.shape[axis] for axis in axes)
        corners = np.zeros((shape[0], 3))
        corners[:, list(axes)] = [side - 1 if flip else 0 for side, flip in zip(shape, flips)]
        corners[:, axes[0]] = np.arange(shape[0])[:: -1 if flips[0] else 1]
        steps = self.steps[list(axes)] * np.where(flips, -1, 1)[:, None]
        return replace(self, shape=shape, positions=self.to_world(corners), steps=steps)

    def canonical(self) -> Grid:
        """One orientation for these voxels however they were stored, so that storage cannot change a result."""
        return self._canonical

    @cached_property
    def _canonical(self) -> Grid:
        directions = self.steps / np.array(self.spacing)[:, None]
        first = self._slice_axis(directions)
        # Columns run to the patient's left where they can, and rows downwards where they can.
        row, column = sorted({0, 1, 2} - {first}, key=lambda axis: np.abs(directions[axis]) @ (1.0, 0.0, -1.1))
        axes = (first, row, column)
        flips = [max(directions[axis].round(4), key=abs) < 0 for axis in axes]
        return self.reoriented(axes, flips)

    def _slice_axis(self, directions: Array) -> int:
        """The axis across the slices that raters drew on: the flat one, or else the one spaced unlike the others."""
        if not self.is_regular or self.shape[0] == 1 or not self.has_position:
            return 0
        if self.shape.count(1) == 1:
            return self.shape.index(1)
        fine, middle, coarse = np.argsort(self.spacing).tolist()
        if not math.isclose(self.spacing[middle], self.spacing[coarse], rel_tol=1e-3):
            return int(coarse)
        if not math.isclose(self.spacing[middle], self.spacing[fine], rel_tol=1e-3):
            return int(fine)
        return int(np.abs(directions[:, 2]).argmax())

    @cached_property
    def _normal(self) -> Array:
        normal: Array = np.linalg.inv(self.steps)[:, 0]
        return normal

    def _origins(self, slices: Array) -> Array:
        known = np.arange(self.shape[0])
        inside = np.column_stack([np.interp(slices, known, along) for along in self.positions.T])
        origins: Array = inside + np.outer(slices - np.clip(slices, 0, known[-1]), self.steps[0])
        return origins
