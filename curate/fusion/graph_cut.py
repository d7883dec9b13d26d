"""The contrast-sensitive graph cut of equations 9 and 14 (Mahapatra, arXiv:1612.02166), by α-expansion.

Only voxels that are open to dispute become nodes, so the cost follows the disagreement and not the image.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import maxflow
import numpy as np

from curate.fusion.noise import noise_scales
from curate.grid import Array, Box, Grid
from curate.mask import Mask
from curate.model import Image

_TIE = 1e-7
"""An exact tie goes to the structure, and between structures to the earlier one."""
_CONTRAST_SAMPLES = 50_000
_EXACT_NODES, _PIECE_NODES = 2**18, 2**15
"""On wide ties the flow's time grows far too fast. So more close calls than the first are cut on coarse blocks, and
then refined near the outline, if need be in pieces of the second."""
_REFINEMENTS = 2
_DEEPEST_BLOCK = 16
"""A block has at most this many times as many slices as rows."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """The data term of one structure. Voxels that are neither settled nor open are outside it."""

    settled: Mask
    """The voxels that are certainly inside."""
    open: Mask
    gain: Array
    """For each open voxel, in array order: the cost of background less the cost of this structure."""


def cut(evidence: Sequence[Evidence], grid: Grid, image: Image | None, strength: float) -> list[Mask]:
    """Disjoint masks of least energy: exactly for one structure within `_EXACT_NODES`, and nearly otherwise."""
    boxes = [Box.around((each.settled.box, each.open.box)) for each in evidence]
    if not any(each.open for each in evidence):
        return [each.settled for each in evidence]
    field = _Field(evidence, Box.around(boxes), grid, image, strength)
    structures = range(1, len(evidence) + 1)
    for label in structures:
        field.expand(label, first_pass=True)
    if any((a.grown((1, 1, 1)) & b).size for a, b in itertools.combinations(boxes, 2)):
        while sum(field.expand(label) for label in (0, *structures)):
            pass
    return [Mask.of(field.labels[box.within(field.box)] == label, box.start) for label, box in zip(structures, boxes)]


class _Field:
    """A labelling of a box, with a rim of background. Voxels are flat indices into that box."""

    def __init__(self, evidence: Sequence[Evidence], box: Box, grid: Grid, image: Image | None, strength: float):
        volume = grid.shape[0] > 1
        self.box = box.grown((int(volume), 1, 1))
        self.labels = np.zeros(self.box.shape, np.min_scalar_type(len(evidence)))
        for label, each in reversed(list(enumerate(evidence, 1))):
            np.copyto(self.labels[each.settled.box.within(self.box)], label, where=each.settled.dense())
        self.flat = self.labels.reshape(-1)
        self.voxels, self.gains = [np.empty(0, np.int64)], [np.empty(0)]
        for label, each in enumerate(evidence, 1):
            local = each.open.indices() - self.box.start
            voxels = np.ravel_multi_index(tuple(local.T), self.box.shape)
            free = self.flat[voxels] == 0
            self.voxels.append(voxels[free])
            self.gains.append(each.gain[free].astype(float) + _TIE / label)

        # Eight neighbours in the slice and two across, weighted by their distance in the world.
        steps = [(0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, -1), *[(1, 0, 0)] * volume]
        self.steps = np.array([*steps, *np.negative(steps)])
        self.offsets = self.steps @ (np.array(self.labels.strides) // self.labels.itemsize)
        self.weights = strength * min(grid.spacing[1:]) / np.linalg.norm(self.steps * grid.spacing, axis=1)

        self.seen = self.box & grid.box
        self.pixels = None if image is None else image.read(self.seen)
        self.scales: Array | float = 1.0
        if image and self.pixels is not None and len(image.channels) > 1:
            # Otherwise the channel with the largest numbers would decide where the edges are.
            self.scales = noise_scales(self.pixels).astype(np.float32)
        sample = np.concatenate([voxels[:: len(voxels) // _CONTRAST_SAMPLES + 1] for voxels in self.voxels])
        in_plane = self.steps[(self.steps[:, 0] == 0) & (np.abs(self.steps).sum(axis=1) == 1)]
        self.variance = float(np.sum(list(self._contrasts(sample, in_plane)))) / max(4 * len(sample), 1) or 1.0

    def expand(self, label: int, first_pass: bool = False, near_outline: bool = False) -> int:
        """Let `label` take whichever voxels lower the energy most, and count them."""
        voxels, benefit = self._candidates(label)
        # No neighbourhood can outweigh more than the sum of its edges, so only close calls need the graph.
        limit = self.weights.sum()
        certain, close = voxels[benefit > limit], np.abs(benefit) <= limit
        self.flat[certain] = label
        voxels, benefit, count = voxels[close], benefit[close], len(certain)
        if first_pass and len(voxels) > _EXACT_NODES:
            # Pieces alone would see background in one another, and shrink the mask.
            taken = self._minimum_cut(voxels, benefit, label, self._blocks(voxels))
            self.flat[taken] = label
            for _ in range(_REFINEMENTS):
                self.expand(label, near_outline=True)
                self.expand(0, near_outline=True)
            return count + len(taken)
        if near_outline:
            near = benefit > limit / 2
            for offset in np.outer(self.offsets, (1, 2, 3)).ravel():
                near |= self.flat.take(voxels + offset, mode="clip") == label
            voxels, benefit = voxels[near], benefit[near]
        size = _EXACT_NODES if len(voxels) <= _EXACT_NODES else _PIECE_NODES
        for first in range(0, len(voxels), size):
            piece = voxels[first : first + size]
            taken = self._minimum_cut(piece, benefit[first : first + size], label, np.arange(len(piece)))
            self.flat[taken] = label
            count += len(taken)
        return count

    def _blocks(self, voxels: Array) -> Array:
        """For each voxel, the number of its block, in the finest division into blocks that can be cut at once.

        Slices are joined sooner than rows and columns, since coarse steps within a slice lengthen every outline.
        """
        indices = np.array(np.unravel_index(voxels, self.box.shape))
        depth, side, numbers = 1, 1, np.arange(len(voxels))
        while (excess := (numbers.max() + 1) / (_EXACT_NODES // 2)) > 1:
            if depth < min(_DEEPEST_BLOCK * side, self.box.shape[0]):
                depth = min(math.ceil(depth * excess), _DEEPEST_BLOCK * side)
            else:
                side += 1
            blocks = np.ravel_multi_index(tuple(indices // [[depth], [side], [side]]), self.box.shape)
            numbers = np.unique(blocks, return_inverse=True)[1]
        return numbers

    def _candidates(self, label: int) -> tuple[Array, Array]:
        """The voxels that could change to `label`, in order, and what their data term would gain."""
        if label == 0:
            held = [self.flat[voxels] == holder for holder, voxels in enumerate(self.voxels)]
            close = [own & (gains <= self.weights.sum()) for own, gains in zip(held, self.gains)]
            voxels = np.concatenate([voxels[own] for voxels, own in zip(self.voxels, close)])
            order = voxels.argsort()
            return voxels[order], -np.concatenate([gains[own] for gains, own in zip(self.gains, close)])[order]
        other = self.flat[self.voxels[label]] != label
        voxels, benefit = self.voxels[label][other], self.gains[label][other]
        holders = self.flat[voxels]
        for holder in np.unique(holders[holders > 0]):
            held = holders == holder
            benefit[held] -= self.gains[holder][np.searchsorted(self.voxels[holder], voxels[held])]
        return voxels, benefit

    def _minimum_cut(self, voxels: Array, benefit: Array, label: int, nodes: Array) -> Array:
        """The voxels that take `label`. Those with the same entry in `nodes` move together."""
        count = int(nodes.max()) + 1
        graph = maxflow.GraphFloat(count, count * len(self.steps) // 2)
        graph.add_nodes(count)
        current, benefit = self.flat[voxels], benefit.copy()
        for contrast, offset, strength in zip(self._contrasts(voxels, self.steps), self.offsets, self.weights):
            weight = np.exp(contrast / (-2 * self.variance)) * strength
            neighbours = voxels + offset
            theirs = self.flat[neighbours]
            place = np.searchsorted(voxels, neighbours).clip(max=len(voxels) - 1)
            free, apart = voxels[place] == neighbours, current != theirs
            benefit += weight * np.where(free, apart / 2, apart.astype(float) - (theirs != label))
            if offset > 0:
                edges = free & (nodes != nodes[place])
                first, second, capacity = nodes[edges], nodes[place[edges]], (weight / (1 + apart))[edges]
                if count < len(voxels):
                    pairs, pair = np.unique(first * count + second, return_inverse=True)
                    (first, second), capacity = np.divmod(pairs, count), np.bincount(pair, capacity, len(pairs))
                graph.add_edges(first, second, capacity, capacity)
        # The slight cost of moving stops rounding errors from trading a voxel back and forth.
        totals = np.bincount(nodes, benefit - _TIE * 1e-5)
        graph.add_grid_tedges(np.arange(count), np.maximum(-totals, 0), np.maximum(totals, 0))
        graph.maxflow()
        taken: Array = voxels[graph.get_grid_segments(np.arange(count))[nodes]]
        return taken

    def _contrasts(self, voxels: Array, steps: Array) -> Iterator[Array]:
        """Yield for each step the squared difference in intensity between each voxel and its neighbour."""
        if self.pixels is None:
            yield from np.zeros((len(steps), 1))
            return
        own = np.unravel_index(voxels, self.box.shape)
        index = [along + (start - seen) for along, start, seen in zip(own, self.box.start, self.seen.start)]
        centre = self.pixels[tuple(index)].astype(np.float32)
        for step in steps.tolist():
            moved = [
                np.minimum(np.maximum(along + way, 0), side - 1) if way else along
                for along, way, side in zip(index, step, self.seen.shape)
            ]
            contrast = np.square((self.pixels[tuple(moved)] - centre) * self.scales).sum(axis=1)
            yield np.where(np.isfinite(contrast), contrast, 0).astype(float)
