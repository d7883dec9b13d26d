"""Tables 1 to 5, and section 7.1."""

import time

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.paper.trials import PANELS, fuse, fused_dice, majority, measure, show, with_raters_removed
from curate.comparison.compare import compare_methods
from curate.comparison.options import CompareOptions
from curate.metrics.overlap import overlap
from curate.tasks import in_turn

SWEPT_CASES = 24
"""A sweep fuses each case many times, so it takes only this many of each set."""
VARIANTS = {
    "gcme": {},
    "local-staple": {"method": "local-staple"},
    "collate": {"method": "collate"},
    "vote": {"method": "vote"},
    "vote, ties kept": {"method": "vote", "keep_ties": True},
    "gcme wSSL": {"fill_in": False},
    "gcme wSC": {"self_consistency": False},
}


def smoothness(data):
    values = (10, 5, 1, 0.5, 0.1, 0.06, 0.02, 0.01, 0.001)
    rows = {
        name: {str(value): fused_dice(cases, smoothness=value).mean() for value in values}
        for name, cases in _sweep_cases(data)
    }
    show("Table 1: Dice by λ, with one of three raters removed", rows)


def trees(data):
    rows, seconds = {}, dict.fromkeys((5, 7, 10, 20, 50, 70, 100, 150), 0.0)
    for name, cases in _sweep_cases(data):
        fuse(cases[0])  # Loads the compiled kernels.
        rows[name] = {}
        for count in seconds:
            start = time.process_time()
            rows[name][count] = fused_dice(cases, trees=count).mean()
            seconds[count] += time.process_time() - start
    rows["relative CPU time"] = {count: spent / seconds[50] for count, spent in seconds.items()}
    show("Table 2: Dice by the number of trees, with one of three raters removed", rows)


def synthetic(data):
    _compare(
        "Table 3: one of three raters removed from each image", data.with_all_raters("synthetic"), (1,), ["Dice", "HD"]
    )


def nodules(data):
    cases = data.with_three_raters("lidc")
    for counts in (1,), (1, 2):
        title = f"Table 4: {' or '.join(map(str, counts))} of three removed from each slice, against the fourth"
        _compare(title, cases, counts, ["Dice", "HD"])


def nodules_by_classifier(data):
    """Score Table 4 by the paper's own measure. It needs no rater as a reference, so all four take part."""
    complete = data.with_all_raters("lidc")
    runs = {
        "all four raters": (complete, ("gcme",)),
        "one or two removed from each slice": (
            with_raters_removed(complete, (1, 2)),
            ("gcme", "local-staple", "collate", "vote"),
        ),
    }
    for title, (cases, methods) in runs.items():
        loaders = {case.name: lambda case=case: case for case in cases}
        result = compare_methods(loaders, in_turn, CompareOptions(methods, protocol="classifier"))
        print(f"\nTable 4 by section 6.3: {title}", result.table().to_string(index=False), result.verdict, sep="\n")


def retina(data):
    for name in "riga-cup", "riga-disc":
        title = f"Table 5, {name}: one of three removed, against the majority of three others"
        _compare(title, data.with_three_raters(name), (1,), ["Dice", "S", "B"])


def agreement(data):
    rows = {}
    for name in data.names(PANELS):
        scores = []
        for case in data.with_all_raters(name):
            mean = majority(case, case.annotations)
            for own in case.annotations:
                others = majority(case, [other for other in case.annotations if other is not own])
                scores.append((own.rater, 100 * overlap(own.mask, mean).dice, 100 * overlap(own.mask, others).dice))
        raters = pd.DataFrame(scores, columns=["rater", "all", "others"]).groupby("rater").mean()
        rows[name] = {**raters["all"].agg(["mean", "min", "max"]), "against the others only": raters["others"].mean()}
    show("Section 7.1: each rater's Dice against the majority of all", rows)


def _sweep_cases(data):
    """Yield each set's name and a few of its cases, on which a parameter is varied."""
    for name in data.names(("lidc", "riga-cup")):
        yield name, with_raters_removed(data.with_three_raters(name)[:SWEPT_CASES])


def _compare(title, complete, counts, measures):
    """Print each variant's scores on the cases with raters removed, beside those with all raters."""
    partial = with_raters_removed(complete, counts)
    runs = {"gcme, all raters": (complete, {}), "vote, all raters": (complete, {"method": "vote"})}
    runs |= {name: (partial, options) for name, options in VARIANTS.items()}
    scores = {
        name: pd.DataFrame([measure(fuse(case, **options), case) for case in cases], dtype=float)
        for name, (cases, options) in runs.items()
    }
    rows = {}
    for name, own in scores.items():
        difference = own["Dice"] - scores["gcme"]["Dice"]
        p = f"{stats.ttest_1samp(difference, 0).pvalue:.2g}" if difference.any() else np.nan
        rows[name] = {**own[measures].mean(), "Dice sd": own["Dice"].std(), "p": p, "empty": own["HD"].isna().sum()}
    show(f"{title} ({len(complete)} cases; p is a paired t-test of Dice against gcme)", rows)
