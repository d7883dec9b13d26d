"""Teams that share out their cases: `python -m benchmarks.shared_work PANELS` draws the raters anew for each case.

It prints the default method's gain over the best of STAPLE and voting with either tie rule, and how well the forecast
for a second read ranks the masks that one rater drew.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.faults import load_panel, raters_of, with_raters
from curate.fusion.cohort import fit_cohort
from curate.fusion.engine import Engine
from curate.fusion.method import method_named
from curate.mask import Mask
from curate.metrics.overlap import overlap
from curate.screening.screen import protect, screen
from curate.tasks import in_turn

PANELS = ("cfos", "kidney", "riga-cup", "riga-disc")
"""In these panels a rater's number is one person throughout."""
DRAWS = 3
LEARNED = Engine(method_named("learned"))


def drawn(cases, count, random):
    return [with_raters(case, random.choice(raters_of(case), count, replace=False).tolist()) for case in cases]


def screened(case):
    return protect(case, screen(case, LEARNED.rules))


def only(fused):
    (consensus,) = fused.values()
    return consensus


def score(mask, case, used):
    """Return the mean Dice with the raters who were not used."""
    scores = [overlap(mask, one.mask).dice for one in case.annotations if one.rater not in raters_of(used)]
    return np.mean([1 if dice is None else dice for dice in scores])


def mean_scores(cases, count, random):
    """Return each method's mean Dice when `count` raters are drawn for each case."""
    teams = drawn(cases, count, random)
    model = fit_cohort(LEARNED, teams, screened, in_turn)
    rows = []
    for case, team in zip(cases, teams):
        masks = {name: only(Engine(method_named(name)).fuse(team)).mask for name in ("staple", "vote")}
        masks["learned"] = only(LEARNED.fuse(screened(team), model)).mask
        if count == 2:
            masks["union"] = Mask.union(one.mask for one in team.annotations)
        rows.append({name: 100 * score(mask, case, team) for name, mask in masks.items()})
    return pd.DataFrame(rows).mean()


def rank_correlations(cases, random):
    """Train on half of the cases with two raters, and rank the others' single reads by forecast and by size."""
    rows = []
    for half in (0, 1):
        model = fit_cohort(LEARNED, drawn(cases[half::2], 2, random), screened, in_turn)
        for case, single in zip(cases[1 - half :: 2], drawn(cases[1 - half :: 2], 1, random)):
            fused = only(LEARNED.fuse(single, model))
            rows.append((score(fused.mask, case, single), fused.expected_dice, fused.mask.count))
    return pd.DataFrame(rows, columns=["later", "forecast", "size"], dtype=float).corr("spearman")["later"].iloc[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panels", type=Path)
    root = parser.parse_args().panels
    table = {}
    for name in PANELS:
        cases, random = load_panel(root / name), np.random.default_rng(0)
        table[name] = {}
        for count in range(2, min(4, len(raters_of(cases[0])))):
            means = pd.DataFrame(mean_scores(cases, count, random) for _ in range(DRAWS)).mean()
            table[name][f"gain with {count}"] = means["learned"] - means.drop("learned").max()
        table[name] |= dict(pd.DataFrame(rank_correlations(cases, random) for _ in range(DRAWS)).mean())
    frame = pd.DataFrame(table).T
    frame.loc["mean"] = frame.mean()
    print(frame.round(2).to_string())


if __name__ == "__main__":
    main()
