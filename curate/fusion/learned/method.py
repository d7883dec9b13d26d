"""Sampling, fitting and fusing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from curate.fusion.graph_cut import Evidence, cut
from curate.fusion.learned.network import predict, sigmoid, train
from curate.fusion.learned.scales import Scales, to_outline
from curate.fusion.method import Arrays, Method
from curate.fusion.panel import Panel, Region
from curate.grid import Array
from curate.mask import Mask, Patch
from curate.model import Consensus


@dataclass(frozen=True)
class Learned(Method):
    uses_image = True
    learns = True
    decides_presence = True

    smoothing: float = 0.15

    def sample(self, panel: Panel, share: float) -> Arrays:
        random, features, targets = np.random.default_rng(panel.seed), [], []
        for structure in panel.votes:
            region = panel.region(structure)
            count, voters = region.votes.sum(axis=0, dtype=np.uint16), region.looked.sum(axis=0)
            band = np.flatnonzero(Scales((count > 0) & (count < voters[:, None, None])).levels[1] > 0)
            wanted = int(min(60_000 * share, 10_000) / len(panel.votes) / len(region.raters)) + 1
            chosen = np.sort(random.choice(band, min(wanted, len(band)), replace=False))
            z, y, x = np.unravel_index(chosen, count.shape)
            for rater, own in enumerate(_features(panel, region, np.array([z, y, x], np.float32))):
                kept = region.looked[rater, z] & (voters[z] > 1)
                features.append(own[:, kept])
                targets.append((count[z, y, x] - region.votes[rater, z, y, x])[kept] / (voters[z][kept] - 1))
        return {"features": np.hstack(features), "targets": np.hstack(targets).astype(np.float32)}

    def fit(self, samples: Sequence[Arrays]) -> Arrays:
        count = sum(len(sample["targets"]) for sample in samples)
        if count < 200:
            return {}
        features, targets = (np.hstack([sample[key] for sample in samples]) for key in ("features", "targets"))
        return train(features, targets, min(1000, count // 20))

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        evidence = []
        for structure in panel.votes:
            region = panel.region(structure)
            count, voters = region.votes.sum(axis=0, dtype=np.uint16), region.looked.sum(axis=0)
            disputed = (count > 0) & (count < voters[:, None, None])
            z, y, x = np.nonzero(disputed)
            chance = count[z, y, x] / voters[z]
            if model:
                views = _features(panel, region, np.array([z, y, x], np.float32))
                total = sum(sigmoid(predict(model, own)) * looked[z] for own, looked in zip(views, region.looked))
                chance = 0.3 * chance + 0.7 * total / voters[z]
            settled = Mask.of((count > 0) & ~disputed, region.box.start)
            evidence.append(Evidence(settled, Mask.of(disputed, region.box.start), np.log(chance / (1 - chance))))
        masks = cut(evidence, panel.grid, panel.image, self.smoothing)
        return {
            structure: Consensus(mask, partial(_probability, own), {vote.rater: 1.0 for vote in votes})
            for (structure, votes), mask, own in zip(panel.votes.items(), masks, evidence)
        }


def _probability(evidence: Evidence) -> Patch:
    box = (evidence.settled | evidence.open).box
    values = evidence.settled.dense(box).astype(np.float32)
    values[evidence.open.dense(box)] = sigmoid(evidence.gain)
    return Patch(box, values)


def _features(panel: Panel, region: Region, points: Array) -> Iterator[Array]:
    grey = np.zeros(region.box.shape, np.float32)
    if panel.image:
        grey = np.nan_to_num(panel.image.read(region.box).mean(axis=3, dtype=np.float32), posinf=0, neginf=0)
        grey = (grey - grey.mean()) / (grey.std() or 1)
    image = Scales(grey)
    seen = [image.at(level, points) for level in range(5)]
    for votes in region.votes:
        mask, product = Scales(votes), Scales(votes * grey)
        blurs = [mask.at(level, points) for level in range(5)]
        distance = np.log1p(np.hypot(*to_outline(votes, points, 1, 64))) * (2 * blurs[0] - 1)
        total = product.at(4, points)
        inside, outside = total / (blurs[4] + 0.01), (seen[4] - total) / (1.01 - blurs[4])
        contrast = inside - outside
        relative = [(each - (inside + outside) / 2) * contrast / (contrast**2 + 0.1) for each in seen[:3]]
        yield np.array([distance, *blurs, *seen, inside, outside, *relative], np.float32)
