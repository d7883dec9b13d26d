"""A simulated team's folder: three raters with three tools, their own names for things, and some work missing."""

import numpy as np

from curate.formats import Segment, Segmentation, format_named
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Image, Structure
from tests.cohorts import ball

GRID = Grid.plain((8, 32, 36), (2.5, 1, 1))
RATERS = {
    "r1": ("dicom-seg", {"liver": "Liver", "tumour": "Tumour"}),
    "r2": ("rtstruct", {"liver": "LIVER", "tumour": "GTV", "couch": "Couch"}),
    "r3": ("nifti", {"liver": "leber", "tumour": "tumor"}),
}


def write_case(folder, seed, without=()):
    """`without` holds raters, structures, or pairs of both."""
    random = np.random.default_rng(seed)
    centre = np.array([17, 15, 3.5]) + random.uniform(-1, 1, 3) * (2, 2, 0.3)
    truth = {"liver": (centre, 9.5), "tumour": (np.add(centre, (2, 1, 0)), 4), "couch": (np.array([17, 31, 3.5]), 2)}
    pixels = 1100 * ball(*truth["liver"]) - 200 * ball(*truth["tumour"]) - 1000 + random.normal(0, 30, (36, 32, 8))
    folder.mkdir(parents=True)
    image = format_named("dicom").adapter.write_image(Image.of(pixels.T.astype(np.int16), GRID), folder / "ct")
    for rater, (format, names) in RATERS.items():
        segments = []
        for what, name in names.items():
            middle, radius = truth[what]
            drawn = ball(middle + random.uniform(-0.6, 0.6, 3), radius + random.uniform(-0.4, 0.4) + (rater == "r3"))
            if not {rater, what, (rater, what)} & set(without):
                segments.append(Segment(Structure(name), Mask.of(drawn.T)))
        write = format_named(format).adapter.write
        if format == "nifti":
            for each in segments:
                bare = Segmentation(GRID, (Segment(Structure(""), each.mask),))
                write(bare, folder / f"{rater}_{each.structure.name}", None, image)
        elif segments:
            write(Segmentation(GRID, tuple(segments), rater), folder / rater, None, image)


def write_clinic(root):
    for index, without in enumerate([(), (), ["r2"], [("r3", "tumour")], ["tumour"]], 1):
        write_case(root / f"case-{index:02}", index, without)
    return root
