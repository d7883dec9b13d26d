"""A small perceptron that predicts, from one rater's mask and the image, what the other raters drew."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from curate.fusion.method import Arrays
from curate.fusion.methods.learned.dispute import Dispute
from curate.fusion.methods.learned.features import describe, slabs_of
from curate.fusion.methods.learned.pixels import Pixels
from curate.grid import Array
from curate.tasks import in_threads

_EXAMPLES, _EXAMPLES_OF_A_PANEL = 100_000, 15_000
"""The most training examples that a cohort gives, and that one panel of one case gives."""
_FEWEST = 200
"""With fewer examples there is no network, and the votes and the cut decide."""
_STEPS = 800
_SLICES = 8
"""Of a large object, this many slices train as well as all of them, for far less work."""
WIDTHS = (32, 16, 1)
"""The units of the two hidden layers and of the output. So few train in a fraction of a second."""
_BATCH, _RATE, _DECAY = 256, 0.01, 0.3


def examples(disputes: Sequence[Dispute], share: float, seed: int) -> Arrays:
    """The features, targets and kinds of the voxels that a panel gives for training."""
    random, wanted = np.random.default_rng(seed), min(_EXAMPLES * share, _EXAMPLES_OF_A_PANEL)
    disputes = [dispute for dispute in disputes if dispute.open]
    found = [each for dispute in disputes for each in _examples(dispute, wanted / len(disputes), random)]
    return {key: np.concatenate([each[key] for each in found], axis=-1) for key in (found[0] if found else ())}


def fit_network(samples: Sequence[Arrays]) -> Arrays:
    """The network's arrays, or none if there is too little to learn from."""
    samples = [sample for sample in samples if "targets" in sample]
    count = sum(len(sample["targets"]) for sample in samples)
    if count < _FEWEST:
        return {}
    features, targets, names = (
        np.concatenate([sample[key] for sample in samples], axis=-1) for key in ("features", "targets", "kinds")
    )
    kinds, codes = np.unique(names, return_inverse=True)
    layers, offsets = train(features, codes, targets, min(_STEPS, count // 40 + 50))
    return {"kinds": kinds, "offsets": offsets} | {f"layer{n}": layer for n, layer in enumerate(layers)}


def forecasts(model: Arrays, dispute: Dispute, voxels: Array) -> Array:
    """(rater, voxel): the chance that another rater marks each voxel, given this rater's mask and the image."""
    layers = [model[f"layer{index}"].copy() for index in range(len(WIDTHS))]
    layers[0][:, -1] += model["offsets"][model["kinds"] == dispute.kind].sum(axis=0)
    chances = np.empty((len(dispute.votes), len(voxels)), np.float32)
    pixels = Pixels(dispute)

    def forecast(part: slice) -> None:
        for rater, features in enumerate(describe(dispute, pixels, voxels[part])):
            chances[rater, part] = predict(layers, features)

    in_threads(forecast, slabs_of(dispute, voxels))
    return chances


def _examples(dispute: Dispute, wanted: float, random: np.random.Generator) -> Iterator[Arrays]:
    voxels = _around_disputes(dispute, int(wanted / len(dispute.votes)) + 1, random)
    counting = dispute.counting(voxels)
    marked, others = dispute.marked(voxels) & counting, counting.sum(axis=0) - 1
    targets = ((marked.sum(axis=0) - marked) / np.maximum(others, 1)).astype(np.float32)
    counting &= others > 0
    pixels = Pixels(dispute)
    for part in slabs_of(dispute, voxels):
        for features, kept, own in zip(describe(dispute, pixels, voxels[part]), counting[:, part], targets[:, part]):
            yield {"features": features[:, kept], "targets": own[kept], "kinds": np.full(kept.sum(), dispute.kind)}


def _around_disputes(dispute: Dispute, count: int, random: np.random.Generator) -> Array:
    """Voxels scattered around disputed ones: on those alone, two raters would always contradict each other."""
    slices, kept = dispute.open.drawn_slices(), np.zeros(dispute.panel.grid.shape[0], bool)
    kept[random.permutation(slices)[:_SLICES]] = True
    seeds = dispute.open.on_slices(kept).indices()
    voxels = seeds[np.sort(random.integers(len(seeds), size=min(count, 8 * len(seeds))))]
    # From an object that somebody missed, the way to objects that all found is longer.
    near, spread = max(3, dispute.width / 3), random.normal(size=len(voxels))
    reach = near * np.where(dispute.detached(voxels), 5 * np.exp(spread), np.exp(1.8 * spread))[:, None]
    voxels[:, 1:] += np.rint(random.normal(size=(len(voxels), 2)) * reach).astype(int)
    inside: Array = voxels.clip(dispute.box.start, np.subtract(dispute.box.stop, 1))
    return inside


def sigmoid(logits: Array) -> Array:
    probabilities: Array = 0.5 + 0.5 * np.tanh(logits / 2)
    return probabilities


def predict(layers: Sequence[Array], features: Array) -> Array:
    """The probability for each column of (feature, n). Each layer is (output, input + 1), with the bias last."""
    return sigmoid(_activations(layers, features)[-1][0])


def train(features: Array, kinds: Array, targets: Array, steps: int) -> tuple[list[Array], Array]:
    """Minimise the cross-entropy with AdamW. Gives the layers, and what each kind adds to the first one's bias."""
    random, count = np.random.default_rng(0), int(kinds.max()) + 1
    centre, spread = features.mean(axis=1), features.std(axis=1) + np.float32(0.02)
    rows, one_hot = np.ascontiguousarray((features.T - centre) / spread), np.eye(count, dtype=np.float32)
    shapes = [(after, before + 1) for before, after in pairwise((len(features) + count, *WIDTHS))]
    weights, gradient, momentum, energy = np.zeros((4, sum(a * b for a, b in shapes)), np.float32)
    layers, slopes = _split(weights, shapes), _split(gradient, shapes)
    # Kinds start alike, and so do features that never vary: data that they might vary in is not judged by chance.
    varying = np.flatnonzero(features.min(axis=1) < features.max(axis=1))
    layers[0][:, varying] = random.normal(0, len(features) ** -0.5, (WIDTHS[0], len(features)))[:, varying]
    for layer in layers[1:]:
        layer[:, :-1] = random.normal(0, layer.shape[1] ** -0.5, layer[:, :-1].shape)

    for step, batch in enumerate(random.integers(len(rows), size=(steps, _BATCH))):
        *inputs, logits = _activations(layers, np.hstack([rows[batch], one_hot[kinds[batch]]]).T)
        error = (sigmoid(logits) - targets[batch]) / _BATCH
        for index in reversed(range(len(layers))):
            slopes[index][:, :-1], slopes[index][:, -1] = error @ inputs[index].T, error.sum(axis=1)
            if index:
                error = np.dot(layers[index][:, :-1].T, error) * (inputs[index] > 0)
        momentum += 0.1 * (gradient - momentum)
        energy += max(0.01, 1 / (step + 1)) * (gradient * gradient - energy)
        weights -= _RATE * (1 - step / steps) * (momentum / (np.sqrt(energy) + 1e-8) + _DECAY * weights)

    first, offsets = layers[0][:, : len(features)] / spread, layers[0][:, len(features) : -1].T
    bias = layers[0][:, -1] - first @ centre + offsets.mean(axis=0)
    return [np.column_stack([first, bias]), *layers[1:]], offsets - offsets.mean(axis=0)


def _activations(layers: Sequence[Array], features: Array) -> list[Array]:
    values = [features]
    for layer in layers:
        output = layer[:, :-1] @ values[-1]
        output += layer[:, -1:]
        values.append(output if layer is layers[-1] else np.maximum(output, 0, out=output))
    return values


def _split(flat: Array, shapes: list[tuple[int, int]]) -> list[Array]:
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes)]
