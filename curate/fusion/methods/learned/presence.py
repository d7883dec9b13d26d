"""Whether an object is there when as many raters missed it as found it. The image decides, and doubt keeps it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from curate.fusion.method import Arrays
from curate.fusion.methods.learned.network import sigmoid
from curate.fusion.objects.decisions import Decision
from curate.fusion.panel import Panel
from curate.grid import Array
from curate.metrics.appearance import appearance

_PLAIN, _INVISIBLE = 1.5, 0.2
"""Where the agreed objects stand out by the first many deviations, one with this share of their contrast is nothing."""
_FEWEST_OBJECTS = 20
"""A structure's scores are learnt only from at least so many agreed objects, and as many disputed ones."""
_SEPARATION = 0.65
"""Scores are used only if they rank an agreed object above a disputed one this often. Random oversights give 0.5."""
_DROPPED_SHARE = 0.4
"""A further rater's threshold tends to lie midway between two raters', and omitting costs a little more."""
_EXAMPLES = 20_000


class _Looks(NamedTuple):
    """The fields of `Appearance`, each with an entry for every object."""

    voxels: Array
    contrast: Array
    noise: Array
    brightness: Array


def object_examples(panel: Panel, decisions: Sequence[Decision], share: float) -> Arrays:
    """The features of the objects of each structure in which some are disputed, and whether all found each."""
    found = []
    for structure, own in _disputed_structures(panel, decisions, ties_only=False).items():
        agreed = np.array([not decision.matched.misses for decision in own])
        chosen = np.random.default_rng(panel.seed).permutation(len(own))[: max(int(_EXAMPLES * share), 1)]
        features = _features(_measure(panel, own), agreed)[chosen]
        found.append((features, agreed[chosen], np.full(len(chosen), structure)))
    keys = ("object_features", "object_agreed", "object_structures")
    return dict(zip(keys, map(np.concatenate, zip(*found))))


def fit_scores(samples: Sequence[Arrays]) -> Arrays:
    """For each structure whose disputed objects look less convincing, a linear score that is negative for the least."""
    samples = [sample for sample in samples if "object_features" in sample]
    if not samples:
        return {}
    features, agreed, structures = (np.concatenate([sample[key] for sample in samples]) for key in samples[0])
    scores = {}
    for structure in np.unique(structures):
        own, labels = features[structures == structure], agreed[structures == structure]
        if min(labels.sum(), (~labels).sum()) >= _FEWEST_OBJECTS:
            weights = _logistic_slopes(own, labels)
            disputed = np.sort(own[~labels] @ weights)
            if np.searchsorted(disputed, own[labels] @ weights).mean() >= _SEPARATION * len(disputed):
                scores[structure] = np.append(weights, -np.quantile(disputed, _DROPPED_SHARE))
    return (
        {"scored_structures": np.array(list(scores)), "object_scores": np.array([*scores.values()])} if scores else {}
    )


def break_ties(panel: Panel, decisions: Sequence[Decision], model: Arrays) -> list[Decision]:
    """The decisions with every open one closed."""
    scores = dict(zip(model.get("scored_structures", ()), model.get("object_scores", ())))
    dropped: set[Decision] = set()
    for structure, own in _disputed_structures(panel, decisions, ties_only=True).items():
        agreed = np.array([not decision.matched.misses for decision in own])
        looks = _measure(panel, own)
        doubtful = _invisible(looks, agreed)
        if structure in scores:
            doubtful |= _features(looks, agreed) @ scores[structure][:-1] + scores[structure][-1] < 0
        dropped.update(decision for decision, drop in zip(own, doubtful) if drop)
    return [replace(one, keep=one not in dropped) if one.keep is None else one for one in decisions]


def _disputed_structures(panel: Panel, decisions: Sequence[Decision], ties_only: bool) -> dict[str, list[Decision]]:
    if panel.image is None:
        return {}
    disputed = {one.structure for one in decisions if one.matched.misses and (one.keep is None or not ties_only)}
    return {structure: [one for one in decisions if one.structure == structure] for structure in sorted(disputed)}


def _measure(panel: Panel, decisions: Sequence[Decision]) -> _Looks:
    """Each object is seen through one rater's mask, since a union of several would give away how many found it."""
    assert panel.image
    measured = []
    for decision in decisions:
        marks = decision.matched.marks
        measured.append(appearance(marks[decision.matched.extent.count % len(marks)].mask, panel.image))
    return _Looks(*np.transpose(measured))


def _invisible(looks: _Looks, agreed: Array) -> Array:
    """Whether each object is lost in its surroundings, in a case whose agreed objects are plain to see."""
    contrast = looks.contrast
    if not agreed.any() or np.median(contrast[agreed] - _PLAIN * looks.noise[agreed]) <= 0:
        return np.zeros(len(agreed), bool)
    invisible: Array = (contrast < _INVISIBLE * np.median(contrast[agreed])) & (contrast < looks.noise)
    return invisible


def _features(looks: _Looks, agreed: Array) -> Array:
    """(object, feature): size, contrast and brightness, as they are and against the case's agreed objects."""
    usual = agreed if agreed.any() else ~agreed
    floor = 0.02 * np.median(looks.contrast[usual]) + 1e-9
    size, contrast = np.log(looks.voxels), np.log(looks.contrast + floor)
    brightness = np.arcsinh((looks.brightness - np.median(looks.brightness[usual])) / (50 * floor))
    relative = [values - np.median(values[usual]) for values in (size, contrast)]
    return np.column_stack([*relative, brightness, contrast, np.log(looks.noise + floor)])


def _logistic_slopes(features: Array, labels: Array) -> Array:
    """The slopes of a ridge logistic regression, by Newton's method. Importing scikit-learn takes a second."""
    rows = np.column_stack([features - features.mean(axis=0), np.ones(len(labels))])
    weights, ridge = np.zeros(rows.shape[1]), np.eye(rows.shape[1])
    for _ in range(20):
        chances = sigmoid(rows @ weights)
        curvature = (rows.T * chances * (1 - chances)) @ rows + ridge
        weights += np.linalg.solve(curvature, rows.T @ (labels - chances) - weights)
    return weights[:-1]
