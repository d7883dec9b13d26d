"""Results broken down by the size of objects, and by the user's own columns."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from curate.auditing.grouping import Grouping
from curate.auditing.means import explain_intervals, usable_values
from curate.auditing.tables import Row
from curate.grid import Array
from curate.metrics.detection import Detections
from curate.metrics.registry import AGAINST_OTHERS, AUDITED, OF_CANDIDATES, PANEL, Measure
from curate.metrics.statistics import mean_of, share_of
from curate.model import Role
from curate.text import natural

ALL_SIZES = "all"
PANEL_ROLE, ALL_RATERS = "panel", "raters"
"""In the table `groups`, these roles stand for the raters' agreement, and for all their ratings together."""


def size_names(edges: Sequence[float]) -> list[str]:
    return [f"under {edges[0]:g}", *(f"{low:g} to {high:g}" for low, high in pairwise(edges)), f"{edges[-1]:g} or more"]


def detection_rows(counts: pd.DataFrame, units: Mapping[str, str], edges: Sequence[float]) -> Iterator[dict[str, Any]]:
    """Yield the rows of the table `detection`, from each case's counts of objects by size."""
    keys, names = ["structure", "against", "role", "name"], size_names(edges)
    for key, own in counts.groupby(keys):
        labels = dict(zip(keys, key)) | {"unit": units[key[0]]}
        values, patients = own[list(Detections._fields)].to_numpy(float), own.patient.to_numpy()
        yield _detection_row(Row(**labels, size=ALL_SIZES), values, patients)
        sizes = np.where(own.unit == labels["unit"], own["size"], -1)
        for size, name in enumerate(names):
            if size in sizes:
                yield _detection_row(Row(**labels, size=name), values[sizes == size], patients[sizes == size])


def _detection_row(row: Row, counts: Array, patients: Array) -> dict[str, Any]:
    in_reference, found, in_mask, confirmed = counts.T
    row |= Detections(*counts.sum(axis=0))._asdict()
    row |= share_of(found, in_reference, patients).columns("sensitivity", 0, 1)
    row |= share_of(confirmed, in_mask, patients).columns("precision", 0, 1)
    # A matched object is on both sides, and is one piece of evidence, not two.
    row |= share_of((found + confirmed) / 2, (in_reference + in_mask) / 2, patients).columns("f1", 0, 1)
    row.explain("there is no object of this size on that side", "sensitivity", "precision")
    explain_intervals(row)
    return row.done()


def group_rows(
    frames: Mapping[str, pd.DataFrame], groupings: Sequence[Grouping], units: Mapping[str, str]
) -> Iterator[dict[str, Any]]:
    """Yield the rows of the table `groups`, from the cohort's `cases`, first `ratings` and other scores."""
    ratings, turns = frames["ratings"], frames["candidate_ratings"]
    sources = [
        (frames["cases"].assign(role=PANEL_ROLE, name=""), "raters", PANEL),
        (ratings.assign(role=ALL_RATERS, name=ratings.rater), "raters", AUDITED),
        (ratings.assign(role=Role.RATER, name=ratings.rater), "raters", AUDITED),
        (turns.assign(role=Role.CANDIDATE, name=turns.candidate), "raters", OF_CANDIDATES),
        (frames["reference_ratings"], "reference", AGAINST_OTHERS),
    ]
    for grouping in groupings:
        for scores, against, measures in sources:
            authors = zip(scores.case, scores.structure, scores.role == Role.CANDIDATE, scores.name)
            scores = scores.assign(value=[grouping.value_of(*author) for author in authors]).dropna(subset="value")
            scores = scores.assign(name=scores.name.mask(scores.role == ALL_RATERS, ""))
            for (structure, role, name), own in scores.groupby(["structure", "role", "name"]):
                labels = {"column": grouping.column, "structure": structure, "role": role, "name": name or None}
                yield from _author_rows(labels | {"against": against, "unit": units[structure]}, own, measures)


def _author_rows(
    labels: Mapping[str, Any], scores: pd.DataFrame, measures: Mapping[str, Measure]
) -> Iterator[dict[str, Any]]:
    """Yield one author's rows for every group and measure. A case counts once in a group, as the mean of its rows."""
    usable = {measure.name: values for measure, values in usable_values(scores, measures, labels["unit"])}
    keys = {name: scores[name].to_numpy() for name in ("value", "case", "patient")}
    cases = pd.DataFrame(usable | keys).groupby(list(keys), as_index=False).mean()
    groups, patients = cases.value.to_numpy(), cases.patient.to_numpy()
    for value in sorted(set(groups), key=natural):
        inside = groups == value
        for name, measure in measures.items():
            values = cases[name].to_numpy()
            mean = mean_of(values[inside], measure, patients[inside])
            if mean.value is None:
                continue
            row = Row(**labels, value=value, measure=name, cases=np.isfinite(values[inside]).sum())
            row |= mean.columns("mean", *measure.bounds)
            row |= mean.minus(mean_of(values[~inside], measure, patients[~inside])).columns("difference")
            row.explain("the row is of all raters", "name")
            row.explain("no other group has a value", "difference")
            explain_intervals(row)
            yield row.done()
