"""The single-pass semi-supervised forest of equations 3 to 5, which also records equations 6 and 7.

Besides its features, each training sample has a row of statistics that add up over a node. The first two are its
votes for background and for the structure. In a semi-supervised forest, the ten columns of `moments` follow.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from curate.grid import Array
from curate.kernels import kernel

CANDIDATES = 16
"""The number of random splits that are tried at each node, which is the size of Θ in equation 6."""
SMALLEST_SPLIT = 8
"""A node with fewer samples is a leaf."""
ALPHA = 10.0
"""The weight of the labelled gain in equation 4."""
RIDGE = 0.05
"""This is added to each variance in equation 5, where all samples together have variance 1."""

_BACKGROUND, _STRUCTURE, _FIRST_MOMENT = 0, 1, 2
"""The columns of the statistics."""
_MULTIPLIER, _MODULUS = 48271, 2**31 - 1
"""Park and Miller's random number generator, which never overflows and is the same in every version of numba."""

NODE = np.dtype(
    [
        ("feature", np.int32),
        ("threshold", np.float32),
        ("left", np.int32),  # The left child, counted from the root, or 0 in a leaf. The right child follows it.
        ("posterior", np.float32),
        ("start", np.int32),  # The node's samples are bag[start:stop].
        ("stop", np.int32),
        ("depth", np.int32),
        ("path_gain", np.float32),  # The numerator and denominator of equation 7.
        ("path_size", np.float32),
    ]
)


@dataclass(frozen=True, eq=False)
class Forest:
    nodes: Array
    """The nodes of one tree after another, as records of type `NODE`."""
    roots: Array
    """The position in `nodes` at which each tree starts."""

    @staticmethod
    def grow(features: Array, statistics: Array, trees: int, depth: int, seed: int) -> Forest:
        """Grow each tree on a bootstrap sample. The forest is semi-supervised if `statistics` holds moments."""
        random = np.random.default_rng(seed)
        statistics = np.ascontiguousarray(statistics, np.float32)
        grown = []
        for _ in range(trees):
            bag = random.integers(len(features), size=len(features))
            random_state = int(random.integers(1, _MODULUS))
            nodes = np.zeros(2 * len(features), NODE)
            node_count = _grow_tree(features, statistics, bag, depth, random_state, nodes)
            grown.append(nodes[:node_count].copy())
        return Forest(np.concatenate(grown, dtype=NODE), np.cumsum([0, *map(len, grown[:-1])]))

    def predict(self, features: Array) -> Array:
        """Return each sample's probability of being the structure, as the mean over the trees."""
        total = np.zeros(len(features), np.float32)
        _add_posteriors(self.nodes, self.roots, features, total)
        return total / len(self.roots)

    def performance(self) -> float:
        """Return equation 7, averaged over the nodes that were split."""
        split = self.nodes[self.nodes["left"] > 0]
        return float(np.mean(split["path_gain"] / split["path_size"])) if len(split) else 0.0


def moments(features: Array) -> Array:
    """Return the ten columns 1, x, y, z, xx, xy, xz, yy, yz and zz, whose sums give a node's covariance.

    x, y and z are a sample's position along the first three principal axes of the standardised features.
    """
    standardised = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    position = standardised @ np.linalg.eigh(standardised.T @ standardised).eigenvectors[:, -3:]
    factors = [np.ones(len(features)), *(position / (position.std(axis=0) + 1e-6)).T]
    return np.column_stack([first * second for first, second in combinations_with_replacement(factors, 2)])


@kernel(fastmath=True, error_model="numpy")
def _label_entropy(sums: Array) -> float:
    """Return |S|·H(S) of equation 3, in bits, from a node's summed statistics."""
    background, structure = np.float64(sums[_BACKGROUND]), np.float64(sums[_STRUCTURE])
    if background < 1e-3 or structure < 1e-3:
        return 0.0
    total = background + structure
    return float(-(background * np.log2(background / total) + structure * np.log2(structure / total)))


@kernel(fastmath=True, error_model="numpy")
def _log_determinant(sums: Array) -> float:
    """Return |S|·log |Λ(S)| of equation 5, where Λ is the covariance, from a node's summed statistics."""
    count = np.float64(sums[_FIRST_MOMENT])
    x, y, z = sums[3] / count, sums[4] / count, sums[5] / count
    xx, xy, xz = sums[6] / count - x * x + RIDGE, sums[7] / count - x * y, sums[8] / count - x * z
    yy, yz, zz = sums[9] / count - y * y + RIDGE, sums[10] / count - y * z, sums[11] / count - z * z + RIDGE
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    return float(count * np.log2(max(determinant, 1e-12)))


@kernel(fastmath=True, error_model="numpy")
def _grow_tree(features: Array, statistics: Array, bag: Array, depth: int, random_state: int, nodes: Array) -> int:
    """Fill `nodes` breadth first, and return how many were used. The samples in `bag` are sorted by node."""
    width = statistics.shape[1]
    semi_supervised = width > _FIRST_MOMENT
    columns, thresholds = np.empty(CANDIDATES, np.uint32), np.empty(CANDIDATES, np.float32)
    whole, left, right = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    goes_left, left_sums = np.empty(CANDIDATES, np.float32), np.empty(CANDIDATES * (width + 1), np.float32)
    nodes[0]["stop"], nodes[0]["posterior"] = len(bag), 0.5
    index, node_count = 0, 1
    while index < node_count:
        node = nodes[index]
        index += 1
        samples = bag[node["start"] : node["stop"]]
        for statistic in range(width):
            total = 0.0
            for sample in samples:
                total += statistics[sample, statistic]
            whole[statistic] = total
        votes = whole[_BACKGROUND] + whole[_STRUCTURE]
        if votes > 0:
            node["posterior"] = whole[_STRUCTURE] / votes
        # Below a node whose labels agree, every leaf would give the same answer.
        labels_agree = whole[_BACKGROUND] == 0 or whole[_STRUCTURE] == 0
        if labels_agree or node["depth"] == depth or len(samples) < SMALLEST_SPLIT:
            continue

        random_state = _draw_splits(features, samples, random_state, columns, thresholds)
        _sum_left_sides(features, statistics, samples, columns, thresholds, goes_left, left_sums)

        entropy = _label_entropy(whole)
        log_determinant = _log_determinant(whole) if semi_supervised else 0.0
        best, best_gain, mean_labelled_gain = -1, -np.inf, 0.0
        for split in range(CANDIDATES):
            left_size = left_sums[CANDIDATES * width + split]
            if not 0 < left_size < len(samples):
                continue
            for statistic in range(width):
                left[statistic] = left_sums[CANDIDATES * statistic + split]
                right[statistic] = whole[statistic] - left[statistic]
            gain = (entropy - _label_entropy(left) - _label_entropy(right)) / votes
            mean_labelled_gain += gain / CANDIDATES
            if semi_supervised:
                unlabelled_gain = (log_determinant - _log_determinant(left) - _log_determinant(right)) / len(samples)
                gain = unlabelled_gain + ALPHA * gain
            if gain > best_gain:
                best, best_gain = split, gain
        if best < 0:
            continue

        node["feature"], node["threshold"], node["left"] = columns[best], thresholds[best], node_count
        node["path_gain"] += len(samples) * mean_labelled_gain
        node["path_size"] += len(samples)
        for child in range(node_count, node_count + 2):
            # A child starts as a copy, so one without labels keeps its parent's posterior.
            nodes[child] = node
            nodes[child]["left"], nodes[child]["depth"] = 0, node["depth"] + 1
        middle = node["start"] + _partition(features, samples, columns[best], thresholds[best])
        nodes[node_count]["stop"] = nodes[node_count + 1]["start"] = middle
        node_count += 2
    return node_count


@kernel(inline="always")
def _draw_splits(features: Array, samples: Array, random_state: int, columns: Array, thresholds: Array) -> int:
    """Fill `columns` and `thresholds` with random splits, and return the generator's new state.

    Each split lies halfway between two samples' values of one feature.
    """
    for split in range(CANDIDATES):
        random_state = random_state * _MULTIPLIER % _MODULUS
        columns[split] = random_state % features.shape[1]
        random_state = random_state * _MULTIPLIER % _MODULUS
        first = samples[(random_state * len(samples)) >> 31]
        random_state = random_state * _MULTIPLIER % _MODULUS
        second = samples[(random_state * len(samples)) >> 31]
        thresholds[split] = (features[first, columns[split]] + features[second, columns[split]]) / 2
    return random_state


@kernel(inline="always")
def _sum_left_sides(
    features: Array, statistics: Array, samples: Array, columns: Array, thresholds: Array, goes_left: Array, sums: Array
) -> None:
    """Fill `sums` with each statistic's total on the left of each split, followed by the number of samples there.

    The splits vary fastest in `sums`, so that the processor can add to all of them at once. `goes_left` is work space.
    """
    width = statistics.shape[1]
    for position in range(len(sums)):
        sums[position] = 0
    for sample in samples:
        row = features[sample]
        for split in range(CANDIDATES):
            goes_left[split] = row[columns[split]] <= thresholds[split]
        for statistic in range(width + 1):
            value = statistics[sample, statistic] if statistic < width else np.float32(1)
            totals = sums[CANDIDATES * statistic :]
            for split in range(CANDIDATES):
                totals[split] += value * goes_left[split]


@kernel(inline="always")
def _partition(features: Array, samples: Array, column: int, threshold: float) -> int:
    """Move the samples that go left to the front of `samples`, and return how many they are."""
    left_size = 0
    for position in range(len(samples)):
        if features[samples[position], column] <= threshold:
            samples[position], samples[left_size] = samples[left_size], samples[position]
            left_size += 1
    return left_size


@kernel()
def _add_posteriors(nodes: Array, roots: Array, features: Array, total: Array) -> None:
    """Add to `total` the posterior of the leaf that each sample reaches in each tree."""
    for sample in range(len(features)):
        row = features[sample]
        for root in roots:
            node = nodes[np.uint64(root)]
            while node["left"]:
                goes_right = row[np.uint32(node["feature"])] > node["threshold"]
                node = nodes[np.uint64(root + node["left"] + goes_right)]
            total[sample] += node["posterior"]
