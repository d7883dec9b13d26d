"""Where our results differ from the paper's: is the code at fault, or the claim?"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import matthews_corrcoef

from benchmarks.paper.trials import fuse, fused_dice, measure, show, truth
from benchmarks.synthetic import synthetic_cases
from curate.fusion.methods.gcme.consistency import self_consistency
from curate.fusion.methods.gcme.features import Features
from curate.fusion.methods.gcme.filling import predict
from curate.fusion.methods.gcme.method import Gcme
from curate.fusion.methods.gcme.sampling import Sample
from curate.fusion.panel import Panel
from curate.mask import Mask
from curate.metrics.overlap import overlap


def filling(data):
    """Check our forest against scikit-learn's on the same samples. A flawless one would restore the removed rater."""
    accuracy, fused = {}, {}
    for name in data.names():
        cases = data.with_three_raters(name)
        pairs = [replace(case, annotations=case.annotations[:2]) for case in cases]
        accuracy[name] = pd.DataFrame([_prediction_accuracy(*both) for both in zip(cases, pairs)]).mean() * 100
        fused[name] = {
            "not filled in": fused_dice(pairs).mean(),
            "filled in": fused_dice([_without_last(case) for case in cases]).mean(),
            "rater restored": fused_dice(cases).mean(),
        }
    show(
        "Of the voxels that two raters dispute, the percentage predicted as the third or the reference has it", accuracy
    )
    show("Dice of the consensus when the third rater is missing", fused)


def consistency(data):
    """Test whether self-consistency follows a rater's accuracy, and whether weighting by it helps."""
    errors = (0.25, 0.5, 1, 1.5)
    scores = np.mean([_consistencies(case) for case in synthetic_cases(data.limit, errors)], axis=0)
    show("Mean self-consistency by the size of a rater's slips", {"×100": dict(zip(errors, 100 * scores))})

    rows = {}
    for name in data.names():
        cases = data.with_three_raters(name)
        accuracy = [[overlap(own.mask, truth(case)).dice for own in case.annotations] for case in cases]
        pairs = [replace(case, annotations=case.annotations[:2]) for case in cases]
        rows[name] = {
            title: np.nanmean([stats.spearmanr(rate(case), own).statistic for case, own in zip(cases, accuracy)])
            for title, rate in (("rank correlation with Dice", _consistencies), ("scikit-learn's", _out_of_bag_scores))
        }
        for title, own in (
            ("three", cases),
            ("two", pairs),
            ("two, one astray", [_with_second_shifted(case) for case in pairs]),
        ):
            rows[name][title] = (fused_dice(own) - fused_dice(own, self_consistency=False)).mean()
    show("Whether self-consistency tracks accuracy within a case, and the Dice that it adds by raters fused", rows)


def hausdorff(data):
    """Compare the Hausdorff distance at several λ with the best that breaking ties could reach."""
    cases, rows = data.with_all_raters("synthetic"), {}
    for title, own in ("all three", cases), ("two", [_without_last(case) for case in cases]):
        wrong = [_majority_with_true_ties(case) for case in own]
        rows[title] = {"a majority's errors alone": np.mean([measure(*pair)["HD"] for pair in zip(wrong, own)])}
        for value in 0.06, 2, 10:
            rows[title][f"λ = {value}"] = np.mean([measure(fuse(case, smoothness=value), case)["HD"] for case in own])
    show("Hausdorff distance on the synthetic images, by raters fused", rows)


def _panel(case):
    return Panel(case.grid, case.image, {case.structures[0]: case.annotations}, 0), case.structures[0]


def _consistencies(case):
    scores = self_consistency(*_panel(case), trees=Gcme.trees)
    return [scores.get(annotation.rater, 0) for annotation in case.annotations]


def _out_of_bag_scores(case):
    """Return how well scikit-learn's trees predict each rater's labels, as an independent self-consistency."""
    panel, structure = _panel(case)
    sample = Sample.draw(panel, structure, Features(case.image, panel.box(structure)))
    trees = ExtraTreesClassifier(30, bootstrap=True, oob_score=matthews_corrcoef, random_state=0)
    return [trees.fit(sample.features, own.mask.contains(sample.voxels)).oob_score_ for own in case.annotations]


def _prediction_accuracy(case, pair):
    """Return the share of the pair's disputed voxels that each predictor labels as the third or the reference does."""
    panel, structure = _panel(pair)
    first, second = (own.mask for own in pair.annotations)
    voxels = ((first | second) - (first & second)).indices()
    if not len(voxels):
        return {}
    features = Features(case.image, panel.box(structure))
    sample = Sample.draw(panel, structure, features)
    labels = np.concatenate([mask.contains(sample.voxels) for mask in (first, second)])
    peer = RandomForestClassifier(Gcme.trees, max_depth=Gcme.depth, random_state=0)
    peer.fit(np.tile(sample.features, (2, 1)), labels)
    predictions = {
        "ours": predict(features, sample, pair.annotations, voxels, Gcme.trees, Gcme.depth, 0) > 0.5,
        "scikit-learn": peer.predict(features.at(voxels)),
        "the cut alone": fuse(pair).contains(voxels),
    }
    return {
        f"{title}: {name}": np.mean(predicted == target.contains(voxels))
        for title, target in (("third", case.annotations[2].mask), ("reference", truth(case)))
        for name, predicted in predictions.items()
    }


def _without_last(case):
    """Return the case with its last rater marked as missing."""
    *kept, last = case.annotations
    return replace(
        case, annotations=(*kept, replace(last, mask=Mask(), annotated_slices=np.zeros(case.grid.shape[0], bool)))
    )


def _with_second_shifted(case):
    """Return the case with the second rater's mask moved sideways by half its width."""
    first, second = case.annotations
    moved = np.roll(second.mask.dense(case.grid.box), second.mask.box.shape[2] // 2, axis=2)
    return replace(case, annotations=(first, replace(second, mask=Mask.of(moved))))


def _majority_with_true_ties(case):
    """Return the majority, with each tie broken as the truth has it, which is the best that breaking ties can do."""
    votes = [own.mask.dense(case.grid.box) for own in case.annotations if own.coverage(case.grid).any()]
    share = np.mean(votes, axis=0)
    return Mask.of(np.where(share == 0.5, truth(case).dense(case.grid.box), share > 0.5))
