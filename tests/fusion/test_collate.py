import numpy as np
import pytest

from curate.fusion.methods.collate import collate
from curate.fusion.methods.staple import staple
from curate.fusion.vote_table.table import VoteTable
from tests.fusion.raters import case_of, confused, fuse, matrices, panel_of, regions


@pytest.mark.parametrize("labels", [2, 3])
def test_it_recovers_the_matrices_of_the_confusing_voxels_which_staple_overrates(labels):
    rng = np.random.default_rng(labels)
    truth, theta = rng.integers(0, labels, (4, 200, 200)), matrices(rng, 7, labels)
    maps = np.where(rng.random(truth.shape) < 0.5, confused(rng, truth, theta), truth)
    table = VoteTable.of(panel_of(case_of(maps)))
    assert np.abs(collate(table, margin=5)[1] - theta).max() < 0.02
    assert np.abs(staple(table)[1] - theta).max() > 0.1


def test_it_matches_the_definition_voxel_by_voxel():
    rng = np.random.default_rng(0)
    truth = regions(rng, (1, 40, 40), 2)
    maps = np.where(rng.random(truth.shape) < 0.5, confused(rng, truth, matrices(rng, 6, 2)), truth)
    said = np.eye(2)[np.pad(maps[:, 0], [(0, 0), (3, 3), (3, 3)]).reshape(6, -1)]
    confusion = said.mean(axis=0)
    psi = np.stack([confusion.mean(axis=0) / 2] * 2)
    for _ in range(500):
        theta = np.einsum("is,jid->jsd", confusion, said) / confusion.sum(axis=0)[:, None]
        both = psi[:, None] * np.stack([np.einsum("jsd,jid->jis", theta, said).prod(axis=0), said.prod(axis=0)])
        both /= both.sum(axis=(0, 2), keepdims=True)
        confusion, psi = both[0], both.mean(axis=1)
    case = case_of(maps)
    ours = fuse("collate", case, margin=3)["s001"].probability().dense(case.grid.box)[0]
    assert np.abs(ours - both.sum(axis=0)[:, 1].reshape(46, 46)[3:-3, 3:-3]).max() < 2e-3
