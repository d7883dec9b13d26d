"""The paper's features and equations, written as plainly and slowly as possible."""

import numpy as np
from scipy import ndimage, stats

from curate.fusion.methods.gcme.features import CURVATURE_EDGES, TEXTURE_EDGES
from curate.fusion.methods.gcme.forest import ALPHA, CANDIDATES, RIDGE

PAD = 40


def maps(grey):
    """Eight textures, the curvature and the intensity, on the picture padded with its own edge."""
    grey = np.pad(grey, PAD, mode="edge")
    result = []
    for wavelength in (4, 8):
        sigma = wavelength / 2
        y, x = np.mgrid[-2.5 * sigma : 2.5 * sigma + 1, -2.5 * sigma : 2.5 * sigma + 1]
        envelope = np.exp(-(x**2 + y**2) / (2 * sigma**2))
        for angle in np.radians([0, 45, 90, 135]):
            wave = np.exp(2j * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / wavelength)
            result.append(np.abs(ndimage.correlate(grey, wave * envelope / envelope.sum())))
    y, x = np.gradient(grey)
    yy, xx = (ndimage.correlate1d(grey, [1, -2, 1], axis) for axis in (0, 1))
    xy = np.gradient(x, axis=0)
    first_form = np.array([[1 + x * x, x * y], [x * y, 1 + y * y]]).transpose(2, 3, 0, 1)
    second_form = (np.array([[xx, xy], [xy, yy]]) / np.sqrt(1 + x * x + y * y)).transpose(2, 3, 0, 1)
    weingarten = np.linalg.solve(first_form, second_form)
    return [*result, np.trace(weingarten, axis1=2, axis2=3) / 2, grey]


def features(layers, row, column):
    row, column = row + PAD, column + PAD
    *patches, grey = (layer[row - 15 : row + 16, column - 15 : column + 16] for layer in layers)
    values = [grey.mean(), grey.var(), stats.skew(grey, axis=None), stats.kurtosis(grey, axis=None, fisher=False)]
    y, x = np.mgrid[-15:16, -15:16]
    bearing = np.degrees(np.arctan2(y, x)) % 360
    for patch, edges in zip(patches, [TEXTURE_EDGES] * 8 + [CURVATURE_EDGES]):
        for start in range(0, 360, 40):
            sector = (np.hypot(y, x) <= 15) & (start <= bearing) & (bearing < start + 40)
            values.append(stats.entropy(np.bincount(np.digitize(patch[sector], edges, right=True))))
    for distance in (3, 8, 15, 22):
        for angle in np.radians(range(0, 360, 45)):
            y, x = row + round(distance * np.sin(angle)), column + round(distance * np.cos(angle))
            values += [layers[index][y - 1 : y + 2, x - 1 : x + 2].mean() for index in (9, 6, 8)]
    return np.array(values)


def labelled_gain(labels, left):
    """Equation 3, where `labels` counts each sample's votes against and for."""
    sides = [labels[side].sum(axis=0) for side in (left, ~left)]
    remaining = sum(side.sum() / labels.sum() * stats.entropy(side, base=2) for side in sides if side.any())
    return stats.entropy(labels.sum(axis=0), base=2) - remaining


def mixed_gain(labels, positions, left):
    """Equations 4 and 5."""

    def spread(points):
        return np.log2(np.linalg.det(np.cov(points.T, bias=True) + RIDGE * np.eye(3)))

    unlabelled = spread(positions) - sum(side.mean() * spread(positions[side]) for side in (left, ~left))
    return unlabelled + ALPHA * labelled_gain(labels, left)


def visits(tree, values, seed):
    """Replay the random choices of a forest's first tree: (node, its ancestors, its samples, its candidate splits)."""
    random = np.random.default_rng(seed)
    queue = [(0, [], list(random.integers(len(values), size=len(values))))]
    state = int(random.integers(1, 2**31 - 1))
    for index, ancestors, own in queue:
        node, candidates = tree[index], []
        if node["left"]:
            for _ in range(CANDIDATES):
                column, first, state = (state * 48271**power % (2**31 - 1) for power in (1, 2, 3))
                feature = values[own, column % values.shape[1]]
                middle = (feature[first * len(own) // 2**31] + feature[state * len(own) // 2**31]) / 2
                candidates.append(feature <= middle)
        yield index, ancestors, list(own), candidates
        if node["left"]:
            middle = 0
            for position, sample in enumerate(own):
                if values[sample, node["feature"]] <= node["threshold"]:
                    own[position], own[middle] = own[middle], sample
                    middle += 1
            path = [*ancestors, index]
            queue += [(node["left"], path, own[:middle]), (node["left"] + 1, path, own[middle:])]


def posterior(tree, sample):
    node = tree[0]
    while node["left"]:
        node = tree[node["left"] if sample[node["feature"]] <= node["threshold"] else node["left"] + 1]
    return node["posterior"]


def energy(labels, votes, weights, grey, variance, smoothness):
    """Equations 9 to 14 for a 2D label map, where `weights` are 2·SC − 1."""
    costs = [np.where(vote == labels, 1 - sc, sc) for vote, sc in zip(votes, (np.asarray(weights) + 1) / 2)]
    total = np.mean(costs, axis=0).sum()
    for step in (0, 1), (1, 0), (1, 1), (1, -1):
        apart = labels != np.roll(labels, step, (0, 1))
        affinity = np.exp(-((grey - np.roll(grey, step, (0, 1))) ** 2) / (2 * variance))
        total += smoothness * (affinity * apart).sum() / np.hypot(*step)
    return total
