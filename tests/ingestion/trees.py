"""Folders of simulated cases in which raters differ as people do, with the truth about every file."""

import itertools
import zlib
from collections import defaultdict

import numpy as np
import PIL.Image
from scipy import ndimage

from tests.ingestion.folders import SHAPE, save

APART = ((12, 12, 8), (27, 34, 8), (11, 36, 6))
NESTED = ((20, 24, 15), (20, 24, 9))
"""Discs, as row, column and radius."""

CASES, NAMES, NUMBERED = ("k01", "k02", "k03"), ("ines", "jorge", "kaito"), ("L1", "L2", "L3")


def disc(row, column, radius, random=None):
    """A disc on every slice. With a generator, its edge wavers by about half a pixel."""
    rows, columns = np.indices(SHAPE[1:])
    distance = np.broadcast_to(np.hypot(rows - row, columns - column), SHAPE)
    if random is not None:
        waver = ndimage.gaussian_filter(random.normal(size=SHAPE), (0, 1.5, 1.5))
        distance = distance + 0.6 * waver / waver.std()
    return distance < radius


def majority(masks):
    return np.mean(masks, axis=0) > 0.5


def outlined(picture, mask, colour=(0, 255, 0)):
    result = picture.copy()
    result[mask & ~ndimage.binary_erosion(mask, np.ones((1, 3, 3)))] = colour
    return result


def tinted(picture, mask):
    return np.where(mask[..., None], 0.6 * picture + (0, 0, 100), picture).astype(np.uint8)


class Tree:
    """Writes cases, and remembers which files vote for whom and on which images."""

    def __init__(self, root):
        self.root, self.random = root, np.random.default_rng(zlib.crc32(b"tree"))
        self.votes, self.images, self.drawn, self.pixels = {}, defaultdict(set), {}, {}

    def write(self, name, voxels):
        path = self.root / name
        is_picture = path.suffix not in (".gz", ".nii")
        if voxels.dtype == bool:
            voxels = voxels.astype(np.uint8) * np.uint8(255 if is_picture else 1)
        if not is_picture:
            return save(path, voxels)
        path.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(voxels[0]).save(path)
        return path

    def scan(self, discs, coloured):
        signal = ndimage.gaussian_filter(sum(50.0 * disc(*one) for one in discs), (0, 1, 1))
        grey = 60 + signal + self.random.normal(0, 8, SHAPE)
        return np.clip(grey[..., None] * (1.2, 0.7, 0.4) if coloured else grey, 0, 255).astype(np.uint8)

    def add(self, images, masks, cases=CASES, raters=NAMES, structures=("",), discs=APART):
        """Paths are formats of `c` (or the fields of a case that is a dictionary), `r`, `s` and a serial number `n`."""
        serial = itertools.count(7001, 13)
        for number, case in enumerate(cases):
            fields = case if isinstance(case, dict) else {"c": case}
            own = [(row + 2 * (number % 3) - 2, column + number % 2 * 3, radius) for row, column, radius in discs]
            own = own[: len(structures)]
            for name in (images,) if isinstance(images, str) else images:
                self.pixels[number] = self.scan(own, coloured=not name.endswith((".gz", ".nii")))
                self.images[number].add(self.write(name.format(**fields), self.pixels[number]))
            self.drawn[number] = fields, {rater: [disc(*one, self.random) for one in own] for rater in raters}
            for rater, drawn in self.drawn[number][1].items():
                for structure, mask in zip(structures, drawn):
                    path = self.write(masks.format(r=rater, s=structure, n=next(serial), **fields), mask)
                    self.votes[path] = number, rater
        return self

    def extra(self, name, make):
        """Add to each case a file that is neither a vote nor an image, made from its first masks and its image."""
        for number, (fields, drawn) in self.drawn.items():
            self.write(name.format(**fields), make([own[0] for own in drawn.values()], self.pixels[number]))
        return self

    def assert_read(self, result, structures=None, knows_raters=True):
        rows = [row for row in result.manifest.rows if row.role == "rater"]
        assert not result.problems
        assert {row.mask.path for row in rows} == set(self.votes)
        for index, column in enumerate(("case", "rater")[: 1 + knows_raters]):
            pairs = {(self.votes[row.mask.path][index], getattr(row, column)) for row in rows}
            assert len(pairs) == len({true for true, _ in pairs}) == len({found for _, found in pairs}), column
        for row in rows:
            found = {channel.source.path for channel in row.channels} or {row.image.path}
            assert found == self.images[self.votes[row.mask.path][0]]
        assert structures in (None, len({row.structure.name for row in rows}))
