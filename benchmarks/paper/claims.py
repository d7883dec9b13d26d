"""Where our results differ from the paper's: is the code at fault, or the claim?"""

from dataclasses import replace

import numpy as np
from scipy import stats

from benchmarks.paper.trials import dice, fuse, measure, show, truth
from curate.fusion.gcme.consistency import self_consistency
from curate.fusion.gcme.features import Features
from curate.fusion.gcme.filling import predict
from curate.fusion.gcme.method import Gcme
from curate.fusion.gcme.sampling import Sample
from curate.fusion.panel import Panel
from curate.mask import Mask
from curate.metrics import overlap
from curate.simulation.synthetic import synthetic_cases


def filling(data):
    """A flawless prediction would give back the removed rater, so the last column is all that filling in can reach."""
    rows = {}
    for name in data.names():
        cases, scores = data.three_raters(name), []
        pairs = [replace(case, annotations=case.annotations[:2]) for case in cases]
        for case, pair in zip(cases, pairs):
            predicted, missing, colleague = _predicted(pair), case.annotations[2].mask, pair.annotations[0].mask
            compared = (predicted, missing), (colleague, missing), (predicted, truth(case)), (missing, truth(case))
            scores.append([100 * overlap(*masks).dice for masks in compared])
        titles = "forest/missing", "colleague/missing", "forest/reference", "missing/reference"
        rows[name] = dict(zip(titles, np.mean(scores, axis=0)))
        rows[name]["not filled in"] = dice(pairs).mean()
        rows[name]["filled in"] = dice([_without_last(case) for case in cases]).mean()
        rows[name]["rater restored"] = dice(cases).mean()
    show("Dice of the predicted annotation, and of the consensus, when the third rater is missing", rows)


def consistency(data):
    errors = (0.25, 0.5, 1, 1.5)
    scores = np.mean([_consistencies(case) for case in synthetic_cases(data.limit, errors)], axis=0)
    show("Mean self-consistency by the size of a rater's slips", {"×100": dict(zip(errors, 100 * scores))})

    rows = {}
    for name in data.names():
        cases = data.three_raters(name)
        accuracy = [[overlap(own.mask, truth(case)).dice for own in case.annotations] for case in cases]
        ranks = [stats.spearmanr(_consistencies(case), own).statistic for case, own in zip(cases, accuracy)]
        pairs = [replace(case, annotations=case.annotations[:2]) for case in cases]
        rows[name] = {"rank correlation with Dice": np.nanmean(ranks)}
        for title, own in ("three", cases), ("two", pairs), ("two, one astray", [_astray(case) for case in pairs]):
            rows[name][title] = (dice(own) - dice(own, self_consistency=False)).mean()
    show("Whether self-consistency tracks accuracy within a case, and the Dice that it adds by raters fused", rows)


def hausdorff(data):
    cases, rows = data.everybody("synthetic"), {}
    for title, own in ("all three", cases), ("two", [_without_last(case) for case in cases]):
        wrong = [_outvoted_truth(case) for case in own]
        rows[title] = {"a majority's errors alone": np.mean([measure(*pair)["HD"] for pair in zip(wrong, own)])}
        for value in 0.06, 0.5, 2:
            rows[title][f"λ = {value}"] = np.mean([measure(fuse(case, smoothness=value), case)["HD"] for case in own])
    show("Hausdorff distance on the synthetic images, by raters fused", rows)


def _panel(case):
    return Panel(case.grid, case.image, {case.structures[0]: case.annotations}, 0), case.structures[0]


def _consistencies(case):
    scores = self_consistency(*_panel(case), trees=Gcme.trees)
    return [scores.get(annotation.rater, 0) for annotation in case.annotations]


def _predicted(case):
    """A missing rater's whole mask, as the forest sees it."""
    panel, structure = _panel(case)
    box, features = panel.box(structure), Features(case.image, panel.box(structure))
    drawn = np.isin(np.arange(box.start[0], box.stop[0]), panel.drawn(structure).drawn_slices())
    marked = np.ones(box.shape, bool) & drawn[:, None, None]
    sample, voxels = Sample.draw(panel, structure, features), np.argwhere(marked) + box.start
    marked[marked.copy()] = predict(features, sample, case.annotations, voxels, Gcme.trees, Gcme.depth, 0) >= 0.5
    return Mask.of(marked, box.start)


def _without_last(case):
    *kept, last = case.annotations
    return replace(case, annotations=(*kept, replace(last, mask=Mask(), looked=np.zeros(case.grid.shape[0], bool))))


def _astray(case):
    """With the second rater's mask moved sideways by half its width."""
    first, second = case.annotations
    moved = np.roll(second.mask.dense(case.grid.box), second.mask.box.shape[2] // 2, axis=2)
    return replace(case, annotations=(first, replace(second, mask=Mask.of(moved))))


def _outvoted_truth(case):
    """The true mask, but for the voxels that most raters have wrong: the best that breaking ties can do."""
    votes = [own.mask.dense(case.grid.box) for own in case.annotations if own.coverage(case.grid).any()]
    share = np.mean(votes, axis=0)
    return Mask.of(np.where(share == 0.5, truth(case).dense(case.grid.box), share > 0.5))
