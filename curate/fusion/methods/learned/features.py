"""What the network is told of a voxel: the image around it, and one rater's mask."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from curate.fusion.methods.learned.dispute import Dispute
from curate.fusion.methods.learned.outline import to_outline
from curate.fusion.methods.learned.pixels import Pixels
from curate.fusion.methods.learned.pyramid import LEVELS, Pyramid
from curate.grid import Array, Box

_SLAB_VOXELS = 2**19
_REACH = 96
"""Pixels beyond which an outline is just far away."""
_PROFILE = ((1, 1.5), (2, 4), (3, 10), (4, 24))
"""The image is read at these levels of blur, this many pixels inwards and outwards."""
_ACROSS, _DOWN, _RIGHT = np.eye(3, dtype=np.float32)[:, :, None]


def slabs_of(dispute: Dispute, voxels: Array) -> list[slice]:
    """Split the voxels into parts that each lie on a few slices, so that no large array is needed to describe them."""
    depth = max(_SLAB_VOXELS // (dispute.box.size // dispute.box.shape[0]), 4)
    ends, slices = [0], np.ascontiguousarray(voxels[:, 0])
    while ends[-1] < len(voxels):
        ends.append(int(np.searchsorted(slices, slices[ends[-1]] + depth)))
    return [slice(*two) for two in pairwise(ends)]


def describe(dispute: Dispute, pixels: Pixels, voxels: Array) -> Iterator[Array]:
    """Yield for each rater the (feature, n) of one slab's voxels: those of the image, and then those of their mask."""
    box = dispute.box
    slab = box.spanning(int(voxels[0, 0]) - 1, int(voxels[-1, 0]) + 2) & box
    points = np.array((voxels - slab.start).T, np.float32, order="C")
    view = _View(pixels.on(slab), points, dispute.panel.grid.spacing)
    image = view.image()
    for rater in range(len(dispute.votes)):
        yield np.array([*image, *view.mask(_drawn(dispute, rater, slab))])


def _drawn(dispute: Dispute, rater: int, slab: Box) -> Array:
    """The rater's mask. A slice that was not annotated repeats a neighbour, so as not to pass for the object's end."""
    mask, annotated_slices = dispute.votes[rater].mask.dense(slab), dispute.annotated_slices[rater, slab.slices[0]]
    for index in np.flatnonzero(~annotated_slices):
        mask[index] = mask[
            [side for side in (index - 1, index + 1) if 0 <= side < len(mask) and annotated_slices[side]]
        ].any(0)
    return np.ascontiguousarray(mask)


class _View:
    """A slab of the image, seen from some of its voxels."""

    def __init__(self, channels: Array, points: Array, spacing: tuple[float, ...]) -> None:
        self.channels, self.points, self.aspect = channels, points, spacing[1] / spacing[2]
        self.grey = Pyramid(channels[0] if len(channels) == 1 else channels.mean(axis=0))
        self.blurs = [self.grey.at(level, points) for level in range(LEVELS)]

    def image(self) -> list[Array]:
        """The blurs, spots, edges, texture and colour at each voxel, and how the next slices differ."""
        grey, points, blurs = self.grey, self.points, self.blurs
        spots = [np.arcsinh(5 * (fine - coarse)) for fine, coarse in pairwise(blurs[:5])]
        edges = [np.log(np.hypot(*_slope(grey, level, points)) + 0.05) for level in (1, 2, 3)]
        roughness = Pyramid(np.abs(grey.levels[0] - grey.levels[1]))
        texture = [np.log(roughness.at(level, points) + 0.005) for level in (2, 3, 4)]
        tints = [np.zeros_like(blurs[0])] * 4
        if len(self.channels) > 1:
            pyramids = [Pyramid(self.channels[index] - grey.levels[0]) for index in (0, -1)]
            tints = [pyramid.at(level, points) for pyramid in pyramids for level in (1, 3)]
        return [*blurs, *spots, *edges, *texture, *tints, *_neighbours(grey, 1, points, blurs[1])]

    def mask(self, voxels: Array) -> list[Array]:
        """The shape of one rater's mask around each voxel, and the image's profile across its nearest outline."""
        mask, points, grey = Pyramid(voxels), self.points, self.grey
        blurs = [mask.at(level, points) for level in range(LEVELS)]
        way = to_outline(voxels, points, self.aspect, _REACH)
        length = np.sqrt(way[0] ** 2 + way[1] ** 2)
        side = 2 * blurs[0] - 1
        nearest = points.copy()
        nearest[1:] += way * (1 - 0.5 / length)
        outwards = np.zeros_like(points)
        outwards[1:] = _slope(mask, 2, nearest)
        outwards /= -np.sqrt(outwards[1] ** 2 + outwards[2] ** 2) - np.float32(1e-4)

        on_outline = grey.at(1, nearest)
        steps = [(level, np.float32(sign * reach) * outwards) for level, reach in _PROFILE for sign in (1, -1)]
        there = [grey.at(level, nearest + step) - on_outline for level, step in steps]
        here = [grey.at(level, points + step) - self.blurs[1] for level, step in steps]
        # The voxel's grey is placed on the scale from 10 pixels outside the mask to 10 inside, which is the same
        # for bright and dark objects.
        middle, contrast = on_outline + (there[5] + there[4]) / 2, there[5] - there[4]
        relative = [np.arcsinh(2 * (blur - middle) * contrast / (contrast**2 + 0.1)) for blur in self.blurs[:3]]
        return [
            *blurs,
            np.log(length + 0.5) * side,
            *(mask.at(level, nearest) for level in (3, 4)),
            *(each for level in (1, 3) for each in _neighbours(mask, level, points, blurs[level])),
            on_outline,
            np.arcsinh(3 * (self.blurs[1] - on_outline)) * side,
            *there,
            *here,
            *relative,
        ]


def _slope(pyramid: Pyramid, level: int, points: Array) -> list[Array]:
    steps = [axis * np.float32(2 ** (level - 1)) for axis in (_DOWN, _RIGHT)]
    return [pyramid.at(level, points + step) - pyramid.at(level, points - step) for step in steps]


def _neighbours(pyramid: Pyramid, level: int, points: Array, here: Array) -> list[Array]:
    """How the slices on either side differ, whichever way up the scan is."""
    before, after = pyramid.at(level, points - _ACROSS), pyramid.at(level, points + _ACROSS)
    return [np.minimum(before, after) - here, np.maximum(before, after) - here]
