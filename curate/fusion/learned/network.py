"""A perceptron with two hidden layers, small enough to train in a second."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from curate.fusion.method import Arrays
from curate.grid import Array

WIDTHS = (32, 16, 1)
_BATCH = 256


def sigmoid(logits: Array) -> Array:
    probabilities: Array = 0.5 + 0.5 * np.tanh(logits / 2)
    return probabilities


def predict(network: Arrays, features: Array) -> Array:
    """The log-odds for each column of (feature, n)."""
    return _activations([network[f"layer{index}"] for index in range(len(WIDTHS))], features)[-1][0]


def train(features: Array, targets: Array, steps: int = 1500, decay: float = 0.1, seed: int = 0) -> dict[str, Array]:
    """Minimise the cross-entropy with AdamW. Each layer is (output, input + 1), with the bias last."""
    random = np.random.default_rng(seed)
    centre, spread = features.mean(axis=1), features.std(axis=1) + np.float32(0.05)
    rows = np.ascontiguousarray((features.T - centre) / spread)
    shapes = [(after, before + 1) for before, after in pairwise((len(features), *WIDTHS))]
    weights = np.concatenate([random.normal(0, shape[1] ** -0.5, shape).ravel() for shape in shapes]).astype(np.float32)
    gradient, momentum, energy = np.zeros((3, len(weights)), np.float32)
    layers, slopes = _split(weights, shapes), _split(gradient, shapes)
    for step, batch in enumerate(random.integers(len(rows), size=(steps, _BATCH))):
        *inputs, logits = _activations(layers, rows[batch].T)
        error = (sigmoid(logits) - targets[batch]) / _BATCH
        for index in reversed(range(len(layers))):
            slopes[index][:, :-1], slopes[index][:, -1] = error @ inputs[index].T, error.sum(axis=1)
            if index:
                error = np.dot(layers[index][:, :-1].T, error) * (inputs[index] > 0)
        momentum += 0.1 * (gradient - momentum)
        energy += max(0.01, 1 / (step + 1)) * (gradient * gradient - energy)
        weights -= 0.01 * (1 - step / steps) * (momentum / (np.sqrt(energy) + 1e-8) + decay * weights)
    layers[0][:, :-1] /= spread
    layers[0][:, -1] -= layers[0][:, :-1] @ centre
    return {f"layer{index}": layer.copy() for index, layer in enumerate(layers)}


def _activations(layers: list[Array], features: Array) -> list[Array]:
    values = [features]
    for layer in layers:
        output = layer[:, :-1] @ values[-1]
        output += layer[:, -1:]
        values.append(output if layer is layers[-1] else np.maximum(output, 0, out=output))
    return values


def _split(flat: Array, shapes: list[tuple[int, int]]) -> list[Array]:
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes)]
