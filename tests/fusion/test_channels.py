"""The graph cut and gcme on an image whose second channel alone shows the edge, and has by far the smaller numbers."""

from dataclasses import replace

import numpy as np

from curate.fusion.graph_cut import Evidence, cut
from curate.fusion.methods.gcme.features import FEATURE_COUNT, Features
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Image
from tests.fusion.raters import case_of, dice, fuse

GRID = Grid.plain((1, 64, 64))
DISTANCE = np.hypot(*np.ogrid[-32:32, -32:32])[None]
TRUTH = DISTANCE < 16


def channels(**shown):
    random = np.random.default_rng(0)
    images = {"noise": Image.of(random.normal(900, 300, GRID.shape), GRID)}
    images |= {name: Image.of(voxels + random.normal(0, 0.05, GRID.shape), GRID) for name, voxels in shown.items()}
    return Image.of_channels(images)


def test_the_cut_follows_the_channel_that_shows_the_edge():
    band = Mask.of((DISTANCE >= 10) & (DISTANCE < 22))
    evidence = Evidence(Mask.of(DISTANCE < 10), band, np.zeros(band.count))
    image = channels(edge=TRUTH)
    assert np.array_equal(cut([evidence], GRID, image, 1)[0].dense(GRID.box), TRUTH)
    unscaled = Image(GRID, image.read)
    assert dice(cut([evidence], GRID, unscaled, 1)[0].dense(GRID.box), TRUTH) < 0.9


def test_gcme_trusts_the_rater_who_follows_that_channel():
    case = case_of([TRUTH, np.roll(TRUTH, 7, axis=2)])
    fused = fuse("gcme", replace(case, image=channels(edge=TRUTH)), trees=8)["s001"]
    assert fused.weights["r0"] == 1 > fused.weights["r1"]
    assert dice(fused.mask.dense(GRID.box), TRUTH) > 0.98


def test_each_channel_that_shows_something_else_adds_features_and_noise_adds_none():
    def width(image):
        return Features(image, GRID.box, 4).at(np.array([[0, 30, 30]])).shape[1] / FEATURE_COUNT

    assert width(channels(edge=TRUTH)) == 1
    assert width(channels(edge=TRUTH, core=DISTANCE < 8, blank=np.zeros(GRID.shape))) == 2
