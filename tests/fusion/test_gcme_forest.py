import numpy as np
import pytest

from curate.fusion.methods.gcme.forest import Forest, moments
from tests.fusion import gcme_definitions as plain


@pytest.fixture(scope="module")
def data():
    """Features, and three raters' noisy votes against and for, with a third of the samples unlabelled."""
    random = np.random.default_rng(0)
    values = (random.normal(size=(240, 4)) @ random.normal(size=(4, 12))).astype(np.float32)
    favour = random.binomial(3, np.where(values[:, 0] > values[:, 1], 0.95, 0.05))
    return values, np.column_stack([3 - favour, favour]) * (np.arange(240) % 3 > 0)[:, None]


def test_each_split_is_the_candidate_of_most_mixed_gain(data):
    values, labels = data
    tallies = np.column_stack([labels, moments(values)])
    tree = Forest.grow(values, tallies, 1, 20, 7).nodes
    unlike_supervised = 0
    for index, ancestors, own, candidates in plain.visits(tree, values, 7):
        node, votes = tree[index], labels[own]
        expected = votes[:, 1].sum() / votes.sum() if votes.any() else tree[ancestors[-1]]["posterior"]
        assert node["posterior"] == pytest.approx(expected)
        if splits := [left for left in candidates if not left.all()]:
            chosen = values[own, node["feature"]] <= node["threshold"]
            best = max(plain.mixed_gain(votes, tallies[own, 3:6], left) for left in splits)
            assert plain.mixed_gain(votes, tallies[own, 3:6], chosen) == pytest.approx(best, abs=1e-3)
            supervised = max(plain.labelled_gain(votes, left) for left in splits)
            unlike_supervised += plain.labelled_gain(votes, chosen) < supervised - 1e-3
    assert unlike_supervised


def test_performance_is_the_mean_of_equation_7(data):
    values, labels = data
    forest = Forest.grow(values, labels, 1, 20, 3)
    expected, sizes, levels = {}, {}, []
    for index, ancestors, own, candidates in plain.visits(forest.nodes, values, 3):
        if candidates:
            expected[index] = np.mean([plain.labelled_gain(labels[own], left) for left in candidates])
            sizes[index], path = len(own), [*ancestors, index]
            levels.append(np.average([expected[step] for step in path], weights=[sizes[step] for step in path]))
    assert len(levels) > 10
    assert forest.performance() == pytest.approx(np.mean(levels), rel=1e-4)


def test_prediction_is_the_mean_of_the_leaves_and_depth_is_limited(data):
    values, labels = data
    forest = Forest.grow(values, labels, 10, 4, 0)
    expected = [np.mean([plain.posterior(forest.nodes[root:], sample) for root in forest.roots]) for sample in values]
    np.testing.assert_allclose(forest.predict(values), expected, atol=1e-6)
    assert forest.nodes["depth"].max() == 4
    assert np.mean((forest.predict(values) > 0.5) == (values[:, 0] > values[:, 1])) > 0.9


def test_positions_are_the_whitened_principal_components(data):
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import scale

    expected = scale(PCA(3).fit_transform(scale(data[0].astype(float))))[:, ::-1]
    np.testing.assert_allclose(np.abs(moments(data[0])[:, 1:4]), np.abs(expected), atol=1e-3)


def test_unlabelled_samples_move_the_boundary_into_the_gap_between_clusters():
    errors = np.zeros(2)
    for seed in range(10):
        random = np.random.default_rng(seed)
        side = np.arange(600) % 2 == 1
        values = (random.normal(size=(600, 6)) + 5 * side[:, None]).astype(np.float32)
        labels = np.column_stack([~side, side]) * (np.arange(600) < 12)[:, None]
        for which, tallies in enumerate([labels, np.column_stack([labels, moments(values)])]):
            errors[which] += np.abs(Forest.grow(values, tallies, 20, 20, seed).predict(values) - side).mean()
    assert errors[1] < errors[0] / 2
