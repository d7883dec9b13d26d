"""Small simulated cohorts, and a comparison of them."""

from functools import partial

import numpy as np
from scipy import ndimage

from curate.comparison.compare import compare_methods
from curate.comparison.options import CompareOptions
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Image
from curate.tasks import in_turn


def disc_case(number, raters="abcd", reference=False, slices=1, spacing=None):
    rng, grid = np.random.default_rng(number), Grid.plain((slices, 44, 44), spacing)
    depth = rng.uniform(9, 13) - np.hypot(*np.mgrid[-22:22, -22:22]) + np.zeros((slices, 1, 1))
    wobbles = ndimage.gaussian_filter(rng.normal(0, 25, (len(raters), 1, 44, 44)), (0, 0, 3, 3))
    annotations = tuple(Annotation("disc", name, Mask.of(depth + own > 0)) for name, own in zip(raters, wobbles))
    image = Image.of((depth > 0) + rng.normal(0, 0.1, grid.shape), grid)
    return Case(f"case-{number:02}", grid, annotations, image, {"disc": Mask.of(depth > 0)} if reference else {})


def cohort(size=6, **traits):
    return [disc_case(number, **traits) for number in range(size)]


def compare(cases, methods=("vote", "shape"), load=lambda case: case, run=in_turn, **options):
    return compare_methods({case.name: partial(load, case) for case in cases}, run, CompareOptions(methods, **options))
