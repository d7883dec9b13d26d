"""The single-pass semi-supervised forest of equations 3 to 5, which also records equations 6 and 7.

Each sample is a row of tallies that add up over a node: its votes against, its votes for and, if the forest is
semi-supervised, the ten moments up to second order of its position in three dimensions.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from curate.grid import Array
from curate.kernels import kernel

CANDIDATES = 16
"""The size of Θ in equation 6: random splits tried at each node."""
SMALLEST_SPLIT = 8
ALPHA = 10.0
"""The weight of the labelled gain in equation 4."""
RIDGE = 0.05
"""Added to each variance in equation 5, where all samples together have variance 1."""

_MODULUS = 2**31 - 1

NODE = np.dtype(
    [
        ("feature", np.int32),
        ("threshold", np.float32),
        ("left", np.int32),  # Counted from the root; the right child follows it. Zero in a leaf.
        ("posterior", np.float32),
        ("start", np.int32),  # The node's samples are bag[start:stop].
        ("stop", np.int32),
        ("depth", np.int32),
        ("path_gain", np.float32),  # The numerator and denominator of equation 7.
        ("path_size", np.float32),
    ]
)


@dataclass(frozen=True)
class Forest:
    nodes: Array
    """Of type `NODE`, tree after tree."""
    roots: Array

    @staticmethod
    def grow(features: Array, tallies: Array, trees: int, depth: int, seed: int) -> Forest:
        random, grown = np.random.default_rng(seed), []
        tallies = np.ascontiguousarray(tallies, np.float32)
        for _ in range(trees):
            bag, nodes = random.integers(len(features), size=len(features)), np.zeros(2 * len(features), NODE)
            state = int(random.integers(1, _MODULUS))
            grown.append(nodes[: _grow(features, tallies, bag, depth, state, nodes)].copy())
        return Forest(np.concatenate(grown, dtype=NODE), np.cumsum([0, *map(len, grown[:-1])]))

    def predict(self, features: Array) -> Array:
        """The mean posterior of the structure."""
        total = np.zeros(len(features), np.float32)
        _add_posteriors(self.nodes, self.roots, features, total)
        return total / len(self.roots)

    def performance(self) -> float:
        """Equation 7, averaged over the nodes that were split."""
        split = self.nodes[self.nodes["left"] > 0]
        return float(np.mean(split["path_gain"] / split["path_size"])) if len(split) else 0.0


def moments(features: Array) -> Array:
    """(n, 10): 1, x, y, z and their products, along the standardised features' first three principal axes."""
    standard = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    position = standard @ np.linalg.eigh(standard.T @ standard).eigenvectors[:, -3:]
    axes = [np.ones(len(features)), *(position / (position.std(axis=0) + 1e-6)).T]
    return np.column_stack([first * second for first, second in combinations_with_replacement(axes, 2)])


@kernel(fastmath=True, error_model="numpy")
def _label_entropy(sums: Array) -> float:
    """H(S) of equation 3 in bits, times |S|."""
    against, favour = np.float64(sums[0]), np.float64(sums[1])
    if against < 1e-3 or favour < 1e-3:
        return 0.0
    return float(-(against * np.log2(against / (against + favour)) + favour * np.log2(favour / (against + favour))))


@kernel(fastmath=True, error_model="numpy")
def _spread(sums: Array) -> float:
    """log |Λ(S)| of equation 5, times |S|."""
    count = np.float64(sums[2])
    x, y, z = sums[3] / count, sums[4] / count, sums[5] / count
    xx, xy, xz = sums[6] / count - x * x + RIDGE, sums[7] / count - x * y, sums[8] / count - x * z
    yy, yz, zz = sums[9] / count - y * y + RIDGE, sums[10] / count - y * z, sums[11] / count - z * z + RIDGE
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    return float(count * np.log2(max(determinant, 1e-12)))


@kernel(fastmath=True, error_model="numpy")
def _grow(features: Array, tallies: Array, bag: Array, depth: int, state: int, nodes: Array) -> int:
    """Fill `nodes` breadth first, and count them."""
    width = tallies.shape[1]
    columns = np.empty(CANDIDATES, np.uint32)
    thresholds, goes_left = np.empty(CANDIDATES, np.float32), np.empty(CANDIDATES, np.float32)
    whole, left, right = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    lefts = np.empty(CANDIDATES * (width + 1), np.float32)
    nodes[0]["stop"], nodes[0]["posterior"] = len(bag), 0.5
    index, count = 0, 1
    while index < count:
        node = nodes[index]
        index += 1
        own = bag[node["start"] : node["stop"]]
        for tally in range(width):
            total = 0.0
            for sample in own:
                total += tallies[sample, tally]
            whole[tally] = total
        labelled = whole[0] + whole[1]
        if labelled > 0:
            node["posterior"] = whole[1] / labelled
        # Below a node whose labels agree, every leaf would give the same answer.
        if node["depth"] == depth or len(own) < SMALLEST_SPLIT or whole[0] == 0 or whole[1] == 0:
            continue

        for k in range(CANDIDATES):
            # Park and Miller's generator never overflows, and is the same in every version of numba.
            pick = state * 48271 % _MODULUS
            other = pick * 48271 % _MODULUS
            state = other * 48271 % _MODULUS
            columns[k], first, second = pick % features.shape[1], other * len(own) >> 31, state * len(own) >> 31
            thresholds[k] = (features[own[first], columns[k]] + features[own[second], columns[k]]) / 2
        for k in range(len(lefts)):
            lefts[k] = 0
        for sample in own:
            row = features[sample]
            for k in range(CANDIDATES):
                goes_left[k] = row[columns[k]] <= thresholds[k]
            for tally in range(width + 1):
                value, sums = tallies[sample, tally] if tally < width else np.float32(1), lefts[CANDIDATES * tally :]
                for k in range(CANDIDATES):
                    sums[k] += value * goes_left[k]

        entropy, spread = _label_entropy(whole), _spread(whole) if width > 2 else 0.0
        best, best_gain, expected = -1, -np.inf, 0.0
        for k in range(CANDIDATES):
            if not 0 < lefts[CANDIDATES * width + k] < len(own):
                continue
            for tally in range(width):
                left[tally] = lefts[CANDIDATES * tally + k]
                right[tally] = whole[tally] - left[tally]
            gain = (entropy - _label_entropy(left) - _label_entropy(right)) / labelled
            expected += gain / CANDIDATES
            if width > 2:
                gain = (spread - _spread(left) - _spread(right)) / len(own) + ALPHA * gain
            if gain > best_gain:
                best, best_gain = k, gain
        if best < 0:
            continue

        node["feature"], node["threshold"], node["left"] = columns[best], thresholds[best], count
        node["path_gain"] += len(own) * expected
        node["path_size"] += len(own)
        middle = 0
        for position in range(len(own)):
            if features[own[position], columns[best]] <= thresholds[best]:
                own[position], own[middle] = own[middle], own[position]
                middle += 1
        for child in range(count, count + 2):
            # A child without labels keeps its parent's posterior.
            nodes[child] = node
            nodes[child]["left"], nodes[child]["depth"] = 0, node["depth"] + 1
        nodes[count]["stop"] = nodes[count + 1]["start"] = node["start"] + middle
        count += 2
    return count


@kernel()
def _add_posteriors(nodes: Array, roots: Array, features: Array, total: Array) -> None:
    for sample in range(len(features)):
        row = features[sample]
        for root in roots:
            node = nodes[np.uint64(root)]
            while node["left"]:
                node = nodes[np.uint64(root + node["left"] + (row[np.uint32(node["feature"])] > node["threshold"]))]
            total[sample] += node["posterior"]
