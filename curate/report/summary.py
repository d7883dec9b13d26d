"""The audit in a few sentences, for the top of the report and for the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from curate.audit.words import counted, listed, named, sentence

if TYPE_CHECKING:
    from pandas import DataFrame

Tables: TypeAlias = Mapping[str, "DataFrame"]

FEW = 3
"""How many names a sentence lists before it only counts the rest."""

FAULTS = {
    "conflict": "gross conflict",
    "inverted": "inverted mask",
    "swapped": "swapped mask",
    "mirrored": "mirrored mask",
    "shifted": "shifted mask",
    "copied": "copied mask",
    "empty": "empty mask",
    "outlier": "outlying mask",
    "skipped_slices": "skipped-slice mask",
}


def summary(tables: Tables) -> list[str]:
    parts = (_scope, _failures, _agreement, _standing, _habits, _faults, _queue)
    return [sentence(text) for part in parts for text in part(tables)]


def standings(pairs: DataFrame) -> DataFrame:
    """For each structure and rater: whether clearly `ahead` of, or `behind`, at least half of those compared."""
    import pandas as pd

    lead = pairs["difference"].where(pairs["separable"].fillna(False), 0)
    sides = [pairs.assign(lead=lead), pairs.assign(rater=pairs["other_rater"], lead=-lead)]
    both = pd.concat(sides, ignore_index=True)
    shares = both.assign(ahead=both["lead"] > 0, behind=both["lead"] < 0).groupby(["structure", "rater"])
    ahead, behind = (shares[side].mean() for side in ("ahead", "behind"))
    return pd.DataFrame(
        {"ahead": (ahead >= 0.5) & (behind == 0), "behind": (behind >= 0.5) & (ahead < 0.5)}
    ).reset_index()


def _some(names: Iterable[str], noun: str) -> str:
    items = list(names)
    return listed(items if len(items) <= FEW + 1 else [*items[:FEW], counted(len(items) - FEW, f"more {noun}")])


def _scope(tables: Tables) -> Iterable[str]:
    agreement, raters = tables["agreement"], tables["raters"]["rater"].nunique()
    if tables["cases"].empty:
        yield "No case could be audited."
        return
    structures = agreement["structure"]
    what = listed(list(structures)) if 1 < len(structures) <= FEW else counted(len(structures), "structure")
    cases = counted(tables["cases"]["case"].nunique(), "case")
    yield (
        f"{counted(raters, 'rater')} annotated {what} in {cases}."
        if raters
        else f"This audit covers {what} in {cases}."
    )
    if len(pooled := structures[agreement["raters"] == 0]):
        yield (
            f"The files hold only pooled votes for {_some(pooled, 'structure')}, not who drew what, "
            "so agreement is measured but no rater can be judged."
        )


def _failures(tables: Tables) -> Iterable[str]:
    findings = tables["findings"]
    if len(cases := findings.loc[findings["kind"] == "failed", "case"].dropna().unique()):
        yield f"{counted(len(cases), 'case')} could not be processed: {_some(cases, 'case')}."


def _agreement(tables: Tables) -> Iterable[str]:
    scores = tables["agreement"].dropna(subset="dice").sort_values("dice", kind="stable")
    scale = "on a scale from 0 (not at all) to 1 (identical)"
    if len(scores) == 1:
        yield f"On average, two raters' masks overlap by {scores['dice'].iloc[0]:.2f} (Dice), {scale}."
    elif len(scores):
        worst, best = (f"{row.dice:.2f} for {row.structure}" for row in scores.iloc[[0, -1]].itertuples())
        yield f"The average overlap of two raters' masks (Dice) runs from {worst} to {best}, {scale}."
    elif len(tables["cases"]):
        yield "No structure was drawn in a case that two raters annotated, so agreement cannot be measured."


def _standing(tables: Tables) -> Iterable[str]:
    if tables["pairs"].empty:
        return
    if tables["agreement"]["raters"].max() == 2:
        yield "With only two raters, agreement cannot show which of them is right."
        return
    standing = standings(tables["pairs"])
    for side, how in (("ahead", "better"), ("behind", "less well")):
        subjects = _subjects(standing[standing[side]], len(tables["agreement"]))
        for rater, where in subjects[:FEW]:
            yield f"{named(rater)} agrees with the group clearly {how} than half or more of the others do{where}."
        if subjects[FEW:]:
            yield f"So {_do(subjects[FEW:])}."
    if not standing[["ahead", "behind"]].any(axis=None):
        yield "The data does not single out any rater as clearly better or worse than the rest."


def _habits(tables: Tables) -> Iterable[str]:
    findings = tables["findings"]
    for kind, how in (("large", "larger"), ("small", "smaller")):
        found = findings[findings["kind"] == kind].merge(tables["raters"], on=["structure", "rater"])
        subjects = _subjects(found, len(tables["agreement"]))
        for rater, where in subjects[:FEW]:
            bias = found.loc[found["rater"] == rater, "volume_bias"].abs()
            amount = " to ".join(dict.fromkeys(f"{value:.0%}" for value in (bias.min(), bias.max())))
            yield f"{named(rater)} consistently draws {amount} {how} than the others{where}."
        if subjects[FEW:]:
            yield f"So {_do(subjects[FEW:])}."


def _subjects(rows: DataFrame, structures: int) -> list[tuple[str, str]]:
    """Each rater in `rows` with the structures concerned, as the end of a sentence; the most concerned first."""
    groups = sorted(rows.groupby("rater")["structure"], key=lambda group: -len(group[1]))
    if structures == 1:
        return [(rater, "") for rater, _ in groups]
    return [
        (rater, ", on every structure" if len(names) == structures else f", on {_some(sorted(names), 'structure')}")
        for rater, names in groups
    ]


def _do(subjects: list[tuple[str, str]]) -> str:
    return f"{'does' if len(subjects) == 1 else 'do'} {_some((named(rater) for rater, _ in subjects), 'rater')}"


def _faults(tables: Tables) -> Iterable[str]:
    findings = tables["findings"]
    counts = findings["kind"].value_counts()
    if faults := [counted(counts[kind], noun) for kind, noun in FAULTS.items() if kind in counts]:
        left_out = len(findings[findings["left_out"].fillna(False)].drop_duplicates(["case", "structure", "rater"]))
        yield f"The checks found {listed(faults)}." + (
            f" The default consensus leaves out {counted(left_out, 'mask')} for this." if left_out else ""
        )
    elif len(tables["pairs"]):
        yield "The checks found no copied, misplaced, empty or outlying mask."


def _queue(tables: Tables) -> Iterable[str]:
    if tables["cases"]["case"].nunique() > 1 and tables["cases"]["dice"].notna().any():
        first = list(tables["cases"]["case"].unique()[:FEW])
        yield f"Review these cases first: {listed(first)}."
