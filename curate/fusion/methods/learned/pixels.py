"""The image as the network sees it: standardised, and with several channels mixed to show the edge best."""

from collections.abc import Sequence

import numpy as np

from curate.fusion.methods.learned.dispute import Dispute
from curate.grid import Array, Box
from curate.model import Image

_SAMPLED_SIDE = 48
"""Means and deviations come from about so many voxels along each axis."""
_FARTHEST = 6
"""Values are cut off at this many deviations, so that metal or padding does not swamp the rest."""
_EDGE_SAMPLES = 20_000
_RIDGE = 0.01


class Pixels:
    """The image around one dispute. Without an image, all is 0."""

    def __init__(self, dispute: Dispute) -> None:
        self.box, image = dispute.box, dispute.panel.image
        has_channels = image is not None and len(image.channels) > 1
        if image is None:
            self.values = np.broadcast_to(np.float32(0), (*self.box.shape, 1))
        else:
            self.values = image.read(self.box)
        sample = _finite(self.values[tuple(slice(None, None, side // _SAMPLED_SIDE + 1) for side in self.box.shape)])
        self.mean = sample.mean(axis=(1, 2, 3), dtype=float, keepdims=True).astype(np.float32)
        spread = sample.std(axis=(1, 2, 3), dtype=float, keepdims=True)
        self.scale = (1 / np.where(spread > 0, spread, np.inf)).astype(np.float32)
        self.mixture = np.empty(0)
        if has_channels:
            self.mixture = self._clearest_mixture(dispute, self._standardised(sample))

    def on(self, slab: Box) -> Array:
        """The standardised (colour, slice, row, column). Channels become one grey, since noisy ones only mislead."""
        if not self.scale.any():
            return np.zeros((1 if len(self.mixture) else len(self.scale), *slab.shape), np.float32)
        channels = self._standardised(_finite(self.values[slab.within(self.box)]))
        return np.tensordot(self.mixture[None], channels, 1) if len(self.mixture) else channels

    def _standardised(self, values: Array) -> Array:
        values -= self.mean
        values *= self.scale
        return values.clip(-_FARTHEST, _FARTHEST, out=values)

    def _clearest_mixture(self, dispute: Dispute, sample: Array) -> Array:
        """The weights of the channels that best tell inside from outside near the raters' outlines.

        They come from this case alone, so a case may have any channels, and the structure is always bright.
        """
        random, near = np.random.default_rng(0), (dispute.open or dispute.drawn).indices()
        voxels = near[random.integers(len(near), size=_EDGE_SAMPLES)]
        voxels[:, 1:] += np.rint(random.normal(0, max(dispute.width, 2), (len(voxels), 2))).astype(int)
        voxels = voxels.clip(self.box.start, np.subtract(self.box.stop, 1))
        counting = dispute.counting(voxels)
        votes = (dispute.marked(voxels) & counting).sum(axis=0) / np.maximum(counting.sum(axis=0), 1)
        picked = self.values[tuple((voxels - self.box.start).T)]
        values = self._standardised(_finite(picked[None, None]))[:, 0, 0].astype(float)
        values -= values.mean(axis=1, keepdims=True)
        weights = np.linalg.solve(values @ values.T + _RIDGE * len(voxels) * np.eye(len(values)), values @ votes)
        mixture: Array = weights / max(float(np.tensordot(weights, sample, 1).std()), 1e-9)
        return mixture.astype(np.float32)


def edge_image(disputes: Sequence[Dispute]) -> Image | None:
    """The image whose edges guide the cut. Each channel is scaled by how much it shows of the structures."""
    image = disputes[0].panel.image
    if image is None or len(image.channels) == 1:
        return image
    views = [Pixels(dispute) for dispute in disputes]
    weights = np.linalg.norm([view.mixture * view.scale.ravel() for view in views], axis=0)
    return Image(image.grid, lambda box: image.read(box) * weights)


def _finite(pixels: Array) -> Array:
    """A float32 copy with the channels first, and with 0 for what is no number."""
    channels = np.moveaxis(pixels, 3, 0).astype(np.float32, order="C")
    return np.nan_to_num(channels, copy=False, posinf=0, neginf=0) if pixels.dtype.kind == "f" else channels
