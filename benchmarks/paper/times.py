"""Section 7.7's times, and a fundus of the size in Table 5. Arrays are in memory and kernels already compiled."""

import time
from functools import partial

import numpy as np
import SimpleITK as sitk

from benchmarks.paper.tables import VARIANTS
from benchmarks.paper.trials import fuse, show, with_raters_removed
from curate.fusion.panel import MARGIN
from curate.grid import Box, Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Image


def times(data):
    cases = with_raters_removed(data.with_all_raters("synthetic"))
    (fundus,) = with_raters_removed([_fundus()])
    regions = (Box.around(own.mask.box for own in case.annotations).grown(MARGIN) & case.grid.box for case in cases)
    pixels, rows = sum(region.size for region in regions), {}
    for name, options in VARIANTS.items():
        rows[name] = {"fundus, ms": 1e3 * _least_seconds(partial(fuse, fundus, **options))}
        rows[name]["synthetic, µs a pixel"] = 1e6 * sum(_seconds(partial(fuse, c, **options)) for c in cases) / pixels
    masks = [own.mask.dense(fundus.grid.box)[0].astype(np.uint8) for own in fundus.annotations if own.mask]
    images = [sitk.GetImageFromArray(mask) for mask in masks]
    rows["SimpleITK STAPLE"] = {"fundus, ms": 1e3 * _least_seconds(partial(sitk.STAPLE, images, 1.0))}
    show("Wall time of fusion, with one of three raters missing", rows)


def _fundus():
    """Return a noisy colour picture of 2896×1944, with a disc 400 px wide that three raters outline differently."""
    rows, columns = np.ogrid[-972:972, -1448:1448]

    def disc(radius, shift):
        return (np.hypot(rows - shift, columns + shift) <= radius)[None]

    noise = np.random.default_rng(0).integers(60, size=(1, 1944, 2896, 3), dtype=np.uint8)
    pixels, grid = noise + disc(200, 0)[..., None] * np.uint8([120, 90, 40]), Grid.plain((1, 1944, 2896))
    outlines = {"a": (212, 6), "b": (188, -8), "c": (200, 12)}
    annotations = tuple(Annotation("disc", rater, Mask.of(disc(*own))) for rater, own in outlines.items())
    return Case("fundus", grid, annotations, Image.of(pixels, grid))


def _seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _least_seconds(job):
    return min(_seconds(job) for _ in range(3))
