import numpy as np
import pytest

from curate.errors import UsageError
from curate.fusion.methods import local_staple
from tests.fusion.raters import case_of, confused, fuse, fuse_voxels, label_map, matrices, regions


def uneven_raters(shape, labels):
    """Two of five raters are careful on the left, and two others on the right."""
    rng = np.random.default_rng(labels)
    truth = regions(rng, shape, labels)
    careful = np.array([[1, 0], [1, 0], [0, 1], [0, 1], [0, 0]])[:, np.arange(shape[2]) * 2 // shape[2]]
    right = rng.random((5, *shape)) < np.where(careful, 0.98, 0.3)[:, None, None]
    return truth, case_of(np.where(right, truth, rng.integers(0, labels, right.shape)))


@pytest.mark.parametrize(("shape", "labels"), [((1, 80, 120), 2), ((8, 24, 60), 2), ((1, 80, 120), 3)])
@pytest.mark.parametrize("work", [local_staple.WORK, 2**15])
def test_it_beats_staple_where_quality_varies_over_the_image(shape, labels, work, monkeypatch):
    monkeypatch.setattr(local_staple, "WORK", work)
    truth, case = uneven_raters(shape, labels)
    local = fuse_voxels("local-staple", case)
    errors = [(label_map(fused, case) != truth).mean() for fused in (local, fuse_voxels("staple", case))]
    assert errors[0] < 0.7 * errors[1]
    assert bool(local["s001"].notes) == (work == 2**15)


def test_it_matches_the_definition_window_by_window():
    rng = np.random.default_rng(0)
    maps = confused(rng, regions(rng, (1, 14, 14), 2), matrices(rng, 5, 2))
    case = case_of(maps)
    ours = fuse("local-staple", case, half_width=3)["s001"].probability().dense(case.grid.box)[0]
    padded, gaps = np.pad(maps[:, 0], [(0, 0), (3, 3), (3, 3)]), []
    for row, column in np.argwhere(np.ptp(maps[:, 0], axis=0)):
        said = np.eye(2)[padded[:, row : row + 7, column : column + 7].reshape(5, -1)]
        share = chances = said.mean(axis=0)
        for _ in range(100):
            counts = np.einsum("is,jid->jsd", chances, said) + np.array([[4, 0.5], [0.5, 4]])
            theta = counts / counts.sum(axis=2, keepdims=True)
            joint = share.mean(axis=0) * np.einsum("jsd,jid->jis", theta, said).prod(axis=0)
            chances = np.where(share % 1, joint / joint.sum(axis=1, keepdims=True), share)
        gaps.append(abs(chances[24, 1] - ours[row, column]))
    assert len(gaps) > 50
    assert max(gaps) < 0.02


def test_it_recovers_planted_sensitivities():
    rng = np.random.default_rng(0)
    theta = matrices(rng, 7, 2)
    weights = fuse("local-staple", case_of(confused(rng, rng.integers(0, 2, (12, 30, 30)), theta)))["s001"].weights
    assert np.abs([weights[f"r{rater}"] for rater in range(7)] - theta[:, 1, 1]).max() < 0.03


def test_slabs_change_nothing(monkeypatch):
    _, case = uneven_raters((9, 16, 20), 3)
    whole = fuse("local-staple", case, half_width=2)["s002"].probability().values
    monkeypatch.setattr(local_staple, "SLAB_VOXELS", 1500)
    assert np.array_equal(fuse("local-staple", case, half_width=2)["s002"].probability().values, whole)


@pytest.mark.parametrize("parameters", [{"half_width": 0}, {"half_width": 10**6}, {"prior_weight": 0.0}])
def test_senseless_parameters_are_refused(parameters):
    with pytest.raises(UsageError, match="half_width from 1"):
        fuse("local-staple", case_of([[[[1]]]]), **parameters)
