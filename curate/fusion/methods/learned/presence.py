"""Whether an object is there when as many raters missed it as found it. The image decides, and doubt keeps it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from curate.fusion.method import Arrays
from curate.fusion.methods.learned.dispute import Dispute
from curate.fusion.methods.learned.network import examples, fit_network, forecasts
from curate.fusion.objects.decisions import Decision
from curate.fusion.panel import Panel
from curate.grid import Array
from curate.metrics.appearance import appearance

_PLAIN, _INVISIBLE = 1.5, 0.2
"""Where the agreed objects stand out by the first many deviations, one with this share of their contrast is nothing."""
_DISCERNIBLE = 0.3
"""An object must stand out by so many deviations to be seen at all. If most do not, the network would be guessing."""
_FEWEST_DISPUTED = 20
"""The network is asked only about a structure of which it was shown so many disputed objects."""
_LEAST_CHANCE = 0.35
"""An object is worth keeping from about half of the Dice or F1 that raters reach, since omitting it costs too."""
_PREFIX = "object_"
_VOXELS = 200
"""The most voxels of an object that the network is asked about."""


def object_examples(whole: Panel, decisions: Sequence[Decision], share: float) -> Arrays:
    """Training examples from the structures of which somebody missed an object, with the misses left in."""
    missed = [decision.structure for decision in decisions if decision.matched.misses]
    if not missed or whole.image is None:
        return {}
    found = examples([Dispute(whole, structure) for structure in sorted(set(missed))], share, whole.seed)
    return _prefixed({**found, "missed": np.array(missed)})


def fit_object_network(samples: Sequence[Arrays]) -> Arrays:
    """A second network, which learns whether others find an object. The first learns only how they outline it."""
    samples = [object_network(sample) for sample in samples]
    counts = Counter(name for sample in samples for name in sample.get("missed", ()))
    structures = sorted(name for name, count in counts.items() if count >= _FEWEST_DISPUTED)
    return _prefixed({**fit_network(samples), "structures": np.array(structures)}) if structures else {}


def _prefixed(arrays: Arrays) -> Arrays:
    return {f"{_PREFIX}{name}": array for name, array in arrays.items()}


def object_network(arrays: Arrays) -> Arrays:
    """The part of a model, or of a sample, that belongs to the second network."""
    return {name.removeprefix(_PREFIX): array for name, array in arrays.items() if name.startswith(_PREFIX)}


def break_ties(whole: Panel, decisions: Sequence[Decision], model: Arrays) -> list[Decision]:
    """The decisions with every open one closed."""
    dropped: set[Decision] = set()
    tied = {decision.structure for decision in decisions if decision.keep is None and whole.image}
    for structure in tied:
        own = [decision for decision in decisions if decision.structure == structure]
        doubtful = _doubtful(Dispute(whole, structure), own, object_network(model))
        dropped.update(decision for decision, drop in zip(own, doubtful) if drop)
    return [replace(one, keep=one not in dropped) if one.keep is None else one for one in decisions]


def _doubtful(dispute: Dispute, decisions: Sequence[Decision], model: Arrays) -> Array:
    """Whether the image speaks against each of one structure's objects."""
    assert dispute.panel.image
    contrast, noise = np.transpose([appearance(one.matched.extent, dispute.panel.image) for one in decisions])
    knows = dispute.structure in model.get("structures", ()) and dispute.kind in model.get("kinds", ())
    if knows and np.median(contrast - _DISCERNIBLE * noise) > 0:
        # The network sees one structure's masks, so it would take a vote for another class for a miss.
        asked = [one for one in decisions if one.keep is None and len(set(one.matched.classes.values())) == 1]
        chances = dict(zip(asked, _chances(dispute, asked, model))) if asked else {}
        return np.array([chances.get(decision, 1) < _LEAST_CHANCE for decision in decisions])
    agreed = np.array([not decision.matched.misses for decision in decisions])
    if not agreed.any() or np.median((contrast - _PLAIN * noise)[agreed]) <= 0:
        return np.zeros(len(decisions), bool)
    invisible: Array = (contrast < _INVISIBLE * np.median(contrast[agreed])) & (contrast < _DISCERNIBLE * noise)
    return invisible


def _chances(dispute: Dispute, decisions: Sequence[Decision], model: Arrays) -> Array:
    """The chance that a further rater would mark each object, as the mean forecast over its voxels and the raters."""
    objects = [decision.matched.extent.indices() for decision in decisions]
    objects = [voxels[:: len(voxels) // _VOXELS + 1] for voxels in objects]
    voxels, owners = np.concatenate(objects), np.repeat(np.arange(len(objects)), [len(own) for own in objects])
    order = np.argsort(voxels[:, 0], kind="stable")
    voxels, owners = voxels[order], owners[order]
    counting = dispute.counting(voxels)
    totals = np.bincount(owners, (forecasts(model, dispute, voxels) * counting).sum(axis=0))
    chances: Array = totals / np.maximum(np.bincount(owners, counting.sum(axis=0)), 1)
    return chances
