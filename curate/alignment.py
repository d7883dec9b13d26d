"""Moving voxels between grids by world position: flip, permute, crop and pad, and nothing else."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from curate.errors import GeometryError
from curate.grid import TOLERANCE, Array, Box, Grid, Triple, triple
from curate.mask import Mask, Patch

RESAMPLE_ADVICE = "If it was drawn on another reconstruction of this scan, pass --resample."


@dataclass(frozen=True, eq=False)
class Alignment:
    """Where each voxel of one grid lies in another. Errors read as the end of a sentence about the source file."""

    target: Grid
    axes: Triple
    """The source axis that runs along each target axis."""
    indices: tuple[Array, ...]
    """For each target axis, the target index of each source index."""

    @cached_property
    def only_shifts(self) -> bool:
        """Whether voxels keep their order and their neighbours, so that none is flipped, turned or spread."""
        # The indices of an axis all rise or all fall, so their ends tell.
        return self.axes == (0, 1, 2) and all(span[-1] - span[0] == len(span) - 1 for span in self.indices)

    def box(self, box: Box) -> Box:
        if not box.size:
            return box
        ends = [sorted((span[0], span[-1])) for span in self._spans(box)]
        return Box(triple(first for first, _ in ends), triple(last + 1 for _, last in ends))

    def patch(self, patch: Patch) -> Patch:
        if not patch.box.size:
            return patch
        box, spans = self.box(patch.box), self._spans(patch.box)
        values = patch.values.transpose(*self.axes, *range(3, patch.values.ndim))
        if values.shape[:3] == box.shape:
            moved = values[tuple(slice(None, None, 1 if span[0] <= span[-1] else -1) for span in spans)]
        else:
            moved = np.full(box.shape + values.shape[3:], patch.outside, values.dtype)
            moved[np.ix_(*(span - start for span, start in zip(spans, box.start)))] = values
        return Patch(box, moved, patch.outside)

    def mask(self, mask: Mask) -> Mask:
        """The same voxels on the target, refused if any would fall outside it."""
        box = self.box(mask.box)
        if box & self.target.box != box:
            excess = np.maximum(np.negative(box.start), np.subtract(box.stop, self.target.shape)) * self.target.spacing
            raise GeometryError(
                f"it has foreground up to {excess.max():.1f} {self.target.unit} outside the image. "
                "Check that it belongs to this image, and that the image is complete."
            )
        if self.only_shifts:
            return Mask(box, mask.bits)
        return Mask.of(self.patch(Patch(mask.box, mask.dense())).values, box.start)

    def _spans(self, box: Box) -> list[Array]:
        return [indices[box.slices[axis]] for axis, indices in zip(self.axes, self.indices)]


def align(source: Grid, target: Grid) -> Alignment:
    """Match two grids voxel for voxel, or say how they differ."""
    _check_comparable(source, target)
    return Alignment(target, *_matched(_GridPair((source.voxel_key, target.voxel_key), source, target)))


@dataclass(frozen=True)
class _GridPair:
    """Two grids that compare by their voxels, since all the files of a case usually have the same."""

    key: tuple[object, ...]
    source: Grid = field(compare=False)
    target: Grid = field(compare=False)


@lru_cache(maxsize=16)
def _matched(pair: _GridPair) -> tuple[Triple, tuple[Array, ...]]:
    source, target = pair.source, pair.target
    if source.voxel_key == target.voxel_key:
        return (0, 1, 2), tuple(map(np.arange, source.shape))
    moves = source.steps @ np.linalg.inv(target.steps)
    # The thickness of a lone slice is often a placeholder, so flat axes take whichever target axis is left.
    trust = [[1.0 if side > 1 else 0.01] for side in source.shape]
    weights = np.abs(moves) / np.linalg.norm(moves, axis=1, keepdims=True) * trust
    axes = triple(max(itertools.permutations(range(3)), key=lambda order: weights[order, range(3)].sum()))
    indices = []
    for target_axis, axis in enumerate(axes):
        line = np.outer(np.arange(source.shape[axis]), np.eye(3)[axis])
        # Just off one half, so that a shift of half a voxel rounds one way and is reported as the shift that it is.
        indices.append(np.floor(target.to_index(source.to_world(line))[:, target_axis] + 0.501).astype(np.int64))
        gaps = np.abs(np.diff(indices[-1]))
        may_skip = target_axis == 0 and not (source.is_regular and target.is_regular)
        if (gaps == 0).any() or ((gaps > 1).any() and not may_skip):
            raise GeometryError(f"{_difference(source, target, axes)} {RESAMPLE_ADVICE}")

    corners = np.array(list(itertools.product(range(source.shape[0]), *({0, side - 1} for side in source.shape[1:]))))
    landed = np.column_stack([along[corners[:, axis]] for axis, along in zip(axes, indices)])
    errors = source.to_world(corners) - target.to_world(landed)
    inverse = np.linalg.inv(target.steps)
    narrowest_gap = np.diff(target.positions @ inverse[:, 0]).min(initial=1)
    if (np.abs(errors @ inverse) > TOLERANCE * np.array([narrowest_gap, 1, 1])).any():
        offset = np.abs(errors).max(axis=0)
        raise GeometryError(
            f"its voxels lie up to {offset.max():.2f} {target.unit} off the image's along {'xyz'[offset.argmax()]}. "
            + RESAMPLE_ADVICE
        )
    return axes, tuple(indices)


def have_same_voxels(first: Grid, second: Grid, in_same_order: bool = False) -> bool:
    """Return whether two grids hold the very same voxels, in any order or only in the same one."""
    if sorted(first.shape) != sorted(second.shape):
        return False
    try:
        alignment = align(first, second)
    except GeometryError:
        return False
    return alignment.box(first.box) == second.box and (alignment.only_shifts or not in_same_order)


def resample(mask: Mask, source: Grid, target: Grid) -> Mask:
    """The target voxels whose centres lie in the mask (nearest neighbour). It is an error if any part is lost."""
    _check_comparable(source, target)
    if not mask:
        return mask
    row_ends = np.argwhere(np.diff(mask.dense(), axis=2, prepend=False, append=False))
    row_ends[1::2, 2] -= 1
    centres = target.to_index(source.to_world(row_ends + mask.box.start))
    reach = np.abs(source.steps @ np.linalg.inv(target.steps)).sum(axis=0) / 2
    if (centres + reach < -0.5).any() or (centres - reach > np.subtract(target.shape, 0.5)).any():
        raise GeometryError("it has foreground outside the image. Check that it belongs to this image.")
    box = Box(triple(np.floor(centres.min(axis=0) - reach)), triple(np.ceil(centres.max(axis=0) + reach) + 1))
    box &= target.box
    voxels = np.zeros(box.shape, bool)
    plane = np.indices((1, *box.shape[1:])).reshape(3, -1).T + box.start
    for index, layer in enumerate(voxels):
        nearest = np.floor(source.to_index(target.to_world(plane + np.array([index, 0, 0]))) + 0.5).astype(np.int64)
        layer[:] = mask.contains(nearest).reshape(layer.shape)
    if not voxels.any():
        raise GeometryError("it is thinner than the image's voxels and would vanish. Use the image it was drawn on.")
    return Mask.of(voxels, box.start)


def covering(grids: Sequence[Grid]) -> Grid:
    """A grid that holds all of `grids`, for a case whose masks were cropped differently and that has no image."""
    largest = max(grids, key=lambda grid: grid.box.size)
    if not all(grid.is_regular for grid in grids):
        positions = np.concatenate([grid.positions for grid in grids])
        depths = largest.to_index(positions)[:, 0]
        order = np.argsort(depths, kind="stable")
        positions = positions[order[np.diff(depths[order], prepend=-np.inf) > TOLERANCE]]
        largest = replace(largest, shape=(len(positions), *largest.shape[1:]), positions=positions)
    return largest.cropped(Box.around(align(grid, largest).box(grid.box) for grid in grids))


def _check_comparable(source: Grid, target: Grid) -> None:
    if source.frame and target.frame and source.frame != target.frame:
        raise GeometryError("it is in another frame of reference than the image. Use the image it was drawn on.")
    if source.unit != target.unit:
        raise GeometryError(
            "of it and the image, only one has a position in the world, so its orientation is unknown. "
            "Save both in one format."
        )
    if not source.has_position and not target.has_position and source.shape != target.shape:
        raise GeometryError(
            f"it is {_size(source)} pixels but the image is {_size(target)}, and a picture does not say where it "
            "belongs. Save it at the size of the image."
        )


def _size(grid: Grid) -> str:
    """The sides as pictures state them: the width first, and the depth only for a stack."""
    sides = grid.shape[1:] if grid.shape[0] == 1 else grid.shape
    return "×".join(map(str, reversed(sides)))


def _difference(source: Grid, target: Grid, axes: Triple) -> str:
    own = [source.spacing[axis] for axis in axes]
    if np.allclose(own, target.spacing, rtol=1e-4):
        return "its slices are turned against the image's, or spaced differently."
    ours, theirs = ("×".join(f"{step:.5g}" for step in steps[::-1]) for steps in (own, target.spacing))
    return f"its voxels measure {ours} {source.unit} but the image's {theirs}."
