"""Cases made from label maps, for the tests of the fusion methods."""

import numpy as np
from scipy import ndimage

from curate.fusion.engine import Engine
from curate.fusion.method import method_named
from curate.fusion.panel import Panel
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case
from curate.votes.rules import Rules


def case_of(maps, spacing=None, **others):
    """Rater `r0` drew the first map, and label 1 is the structure `s001`."""
    maps = np.asarray(maps).astype(int)
    annotations = tuple(
        Annotation(f"s{label:03}", f"r{rater}", Mask.of(own == label))
        for rater, own in enumerate(maps)
        for label in range(1, max(maps.max(), 1) + 1)
    )
    return Case("case", Grid.plain(maps.shape[1:], spacing), annotations, **others)


def panel_of(case):
    return Panel(case.grid, None, {structure: tuple(case.of(structure)) for structure in case.structures}, 0)


def fuse(name, case, **parameters):
    return Engine(method_named(name, parameters), Rules(keep_gaps=True)).fuse(case)


def fuse_voxels(name, case):
    """The method alone. In masks of random voxels, the engine would spend its time matching thousands of objects."""
    return method_named(name).fuse(panel_of(case), {})


def label_map(fused, case):
    return sum(int(name[1:]) * consensus.mask.dense(case.grid.box) for name, consensus in fused.items())


def regions(rng, shape, labels):
    """A label map of smooth regions, background included."""
    return ndimage.gaussian_filter(rng.normal(size=(labels, *shape)), (0, 2, 3, 3)).argmax(axis=0)


def confused(rng, truth, theta):
    """What raters with these (rater, true, said) matrices say, each voxel on its own."""
    return np.stack([(rng.random((*truth.shape, 1)) > own.cumsum(axis=1)[truth][..., :-1]).sum(-1) for own in theta])


def matrices(rng, raters, labels, least=0.7):
    wrong = rng.dirichlet(np.ones(labels), (raters, labels))
    right = rng.uniform(least, 0.95, (raters, labels, 1))
    return right * np.eye(labels) + (1 - right) * wrong


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())
