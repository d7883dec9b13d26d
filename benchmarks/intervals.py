"""Measures how often the 95% intervals hold the truth, and how often a candidate at the margin passes.

    python -m benchmarks.intervals                          # two simulated populations
    python -m benchmarks.intervals PANELS [--only lidc]     # real panels, laid out as for faults.py

A population is audited once, with its last rater as a candidate. Its means are the truth, and small cohorts are drawn
from it with replacement.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.faults import load_panels, raters_of, show, with_raters
from benchmarks.synthetic import synthetic_cases
from curate.auditing.candidates import paired_values
from curate.auditing.case import audit_case
from curate.auditing.options import Measuring
from curate.auditing.panels import add_class_agreement
from curate.auditing.ranking import standings
from curate.auditing.tables import Row, table
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics import statistics
from curate.metrics.registry import OF_CANDIDATES, PANEL, SYMMETRIC, Direction, Unit
from curate.model import Annotation, Case, Role
from curate.screening.screen import screen
from curate.votes.rules import Rules

DESIGNS = {
    "5 cases": np.arange(5),
    "10 cases": np.arange(10),
    "10 patients": np.repeat(np.arange(10), [1, 1, 1, 1, 2, 2, 2, 3, 4, 6]),
    "30 cases": np.arange(30),
    "100 cases": np.arange(100),
}
"""The patient of each case of a cohort. A patient's visits are one case over again, which is the hardest test."""
COHORTS = 4000
SLOW_COHORTS = 500
"""This many are drawn for the statistics that take one cohort at a time, and only for the designs with ten."""


def lesion_cases(count, random):
    """Return cases with a few lesions of two grades. Five raters miss small ones, invent others, and mix up grades."""
    grid = Grid.plain((1, 120, 120), (1, 0.8, 0.8))
    rows, columns = np.indices(grid.shape)[1:]
    cases = []
    for index in range(count):
        places = random.permutation([(row, column) for row in range(12, 120, 24) for column in range(12, 120, 24)])
        real, difficulty = min(1 + random.poisson(random.gamma(2, 2)), 20), random.lognormal(0, 0.5)
        radii, grades = random.lognormal(1.3, 0.4, len(places)).clip(1.5, 9), random.random(len(places)) < 0.4
        chance = np.where(np.arange(len(places)) < real, 1 - 0.5 * difficulty / radii, 0.015 * difficulty)
        annotations = []
        for rater in "abcde":
            voxels = np.zeros((2, *grid.shape), bool)
            for lesion in np.flatnonzero(random.random(len(places)) < chance):
                row, column = places[lesion] + random.normal(0, 0.6 * difficulty, 2)
                grade = grades[lesion] ^ (random.random() < 0.08 * difficulty)
                voxels[int(grade)] |= np.hypot(rows - row, columns - column) < radii[lesion] * random.lognormal(0, 0.1)
            annotations += [Annotation(name, rater, Mask.of(own)) for name, own in zip(("low", "high"), voxels)]
        cases.append(Case(f"{index}", grid, tuple(annotations)))
    return cases


def records_of(cases):
    """Return each table's rows of the first structure, with each case as its own patient."""
    rows = {}
    for number, case in enumerate(cases):
        *raters, last = raters_of(case)
        candidate = tuple(one for one in case.annotations if one.rater == last)
        case = replace(with_raters(case, raters), image=None, references={}, others={Role.CANDIDATE: candidate})
        record = audit_case(case, screen(case, Rules()), Rules(), Measuring(has_classes=len(case.structures) > 1))
        for name, own in record.items():
            kept = [row for row in own if name == "classes" or row["structure"] == case.structures[0]]
            rows.setdefault(name, []).extend(row | {"patient": number} for row in kept)
    return {name: pd.DataFrame(own) for name, own in rows.items()}


def series_of(tables):
    """Yield the name of each kind of mean, one population of its values, and the function that gives its intervals."""

    def of_measure(measure):
        return lambda values, patients: statistics.measure_intervals(values, measure, patients)

    def with_tails(unseen):
        return lambda values, patients: statistics.mean_intervals(values, unseen, patients)

    def of_losses(measure):
        def intervals(sides, patients):
            cohorts = sides.reshape(-1, *sides.shape[-2:])
            further = [statistics.unseen_losses(measure, cohort).further for cohort in cohorts]
            unseen = statistics.unseen_losses(measure, [])._replace(further=np.reshape(further, sides.shape[:-2]))
            sign = -1 if measure.direction is Direction.HIGHER else 1
            return statistics.mean_intervals(sign * (sides[..., 0] - sides[..., 1]), unseen, patients)

        return intervals

    pairs = [own for _, own in tables["case_pairs"].groupby(["rater", "other_rater"])]
    raters = [own for _, own in tables["ratings"].groupby("rater")]
    for kind, frames, measures in ("raters", raters, OF_CANDIDATES), ("pairs", pairs, SYMMETRIC):
        for frame in frames:
            for name, measure in measures.items():
                values = frame[name].to_numpy(float)
                if measure.unit is Unit.RELATIVE:
                    values = values[values > -1]
                yield f"{kind}: {name}", values, of_measure(measure)
    for name, measure in PANEL.items():
        yield f"agreement: {name}", tables["cases"][name].to_numpy(float), of_measure(measure)
    for frame in pairs:
        frame = frame[frame.sound & (frame.volume + frame.other_volume > 0)]
        difference, mean = frame.volume - frame.other_volume, (frame.volume + frame.other_volume) / 2
        yield "pairs: volume_difference", difference.to_numpy(), with_tails(statistics.Unseen())
        yield "pairs: relative_difference", (difference / mean).to_numpy(), with_tails(statistics.Unseen())
    turns = table("candidate_ratings", tables["candidate_ratings"]).assign(patient=0).dropna(subset="rater")
    for name, measure in OF_CANDIDATES.items():
        cases = paired_values(turns, measure).dropna().groupby("case").mean()
        yield f"candidates: {name}", cases[["candidate", "raters"]].to_numpy(), of_losses(measure)


def coverage_of_means(tables, random):
    for name, values, intervals in series_of(tables):
        if values.ndim == 1:
            values = values[~np.isnan(values)]
        # A measure that is the same in every case has nothing to cover.
        if not len(values) or not np.ptp(values):
            continue
        truth = intervals(values, None)[0]
        for design, patients in DESIGNS.items():
            _, lows, highs = intervals(random.choice(values, (COHORTS, patients.max() + 1))[:, patients], patients)
            row = {"interval": name, "design": design, "held": np.mean((lows <= truth) & (truth <= highs))}
            # If the margin were exactly the true loss, these cohorts would call the candidate non-inferior.
            yield row | {"passed": np.mean(highs < truth) if name.startswith("candidates") else np.nan}


def other_estimates(tables):
    """Return a function that gives the estimates that are no plain means, for a cohort of the population's cases."""
    count = tables["cases"].patient.max() + 1
    scores = tables["ratings"].query("independent > 2").pivot(index="patient", columns="rater", values="dice")
    scores = scores.reindex(range(count)).astype(float)
    volumes = tables["cases"].set_index("patient").volumes
    detection = tables["detection"].query("role == 'rater'")
    detection = detection[detection.name == detection.name.min()]
    counts = {
        size: own.groupby("patient")[["in_reference", "found", "in_mask", "confirmed"]].sum()
        for size, own in [("all", detection), *detection.groupby("size")]
    }
    counts = {size: own.reindex(range(count), fill_value=0).to_numpy().T for size, own in counts.items()}
    classes = tables["classes"].set_index("patient", drop=False) if len(tables["classes"]) else None

    def estimates(cases, patients):
        found = {}
        usable = [place for place, case in enumerate(cases) if len(volumes[case]) > 1]
        found["agreement: icc", 0] = statistics.icc_of([volumes[case] for case in cases[usable]], patients[usable])
        dice = scores.to_numpy()[cases]
        places, raters = np.nonzero(np.isfinite(dice))
        for rater, standing in standings(places, raters, dice[places, raters], patients[places]).items():
            found["raters: adjusted_dice", rater] = standing.adjusted
            found |= {
                ("pairs: difference", (rater, other)): one.estimate for other, one in standing.differences.items()
            }
        for size, own in counts.items():
            in_reference, hits, in_mask, confirmed = own[:, cases]
            found["detection: sensitivity", size] = statistics.share_of(hits, in_reference, patients)
            found["detection: precision", size] = statistics.share_of(confirmed, in_mask, patients)
            both = (hits + confirmed) / 2, (in_reference + in_mask) / 2
            found["detection: f1", size] = statistics.share_of(*both, patients)
        if classes is not None:
            drawn = pd.DataFrame({"patient": patients}, cases).join(classes.drop(columns="patient"), how="inner")
            row = Row(structure=tables["cases"].structure[0])
            add_class_agreement(row, drawn)
            for name in "class_agreement", "class_kappa":
                found[f"agreement: {name}", 0] = statistics.Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"])
        return found

    return estimates, count


def coverage_of_others(tables, random):
    estimates, count = other_estimates(tables)
    truths = estimates(np.arange(count), np.arange(count))
    for design in "10 cases", "10 patients":
        patients, held = DESIGNS[design], {}
        for cases in random.integers(count, size=(SLOW_COHORTS, patients.max() + 1)):
            for key, (_, low, high) in estimates(cases[patients], patients).items():
                if low is not None:
                    held.setdefault(key, []).append(low <= truths[key].value <= high)
        yield from ({"interval": name, "design": design, "held": np.mean(own)} for (name, _), own in held.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("panels", type=Path, nargs="?")
    parser.add_argument("--only", help="names of panels, with commas between")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    if arguments.panels:
        populations = load_panels(arguments.panels, arguments.only)
    else:
        outlines = synthetic_cases(200, errors=(0.3, 0.5, 0.7, 1, 0.7))
        populations = {"outlines": outlines, "lesions": lesion_cases(200, random)}
    rows = []
    for name, cases in populations.items():
        tables = records_of(cases)
        found = [*coverage_of_means(tables, random), *coverage_of_others(tables, random)]
        rows += [row | {"population": name} for row in found]
    results = pd.DataFrame(rows)
    results[["held", "passed"]] *= 100
    held = results.groupby(["population", "interval", "design"], sort=False).held.mean().unstack("design")
    show("Percent of the intervals that hold the truth, with ten cases", held["10 cases"].unstack("population"))
    show("The mean over the kinds of interval", held.groupby("population").mean())
    show("The least", held.groupby("population").min())
    show(
        "The kinds of interval below 93%, in percent",
        100 * (held < 93).where(held.notna()).groupby("population").mean(),
    )
    passed = results.pivot_table("passed", "population", "design", "max")
    show("Percent of the candidates at the margin that are called non-inferior, on the worst measure", passed)
    on_dice = results[results.interval == "candidates: dice"]
    show("The same on Dice", on_dice.pivot_table("passed", "population", "design"))


if __name__ == "__main__":
    main()
