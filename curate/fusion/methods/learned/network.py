"""A perceptron with two hidden layers, small enough to train in a fraction of a second."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from curate.grid import Array

WIDTHS = (32, 16, 1)
_BATCH, _RATE, _DECAY = 256, 0.01, 0.3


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
