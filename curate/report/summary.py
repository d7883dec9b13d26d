"""The audit in a few sentences, for the top of the report and for the terminal."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from curate.text import counted, joined, named, sentence

if TYPE_CHECKING:
    from pandas import DataFrame

type Tables = Mapping[str, "DataFrame"]

FEW = 3
"""How many names a sentence lists before it only counts the rest."""

FAULTS = {
    "conflict": ("gross conflict", " between raters"),
    **{kind: (f"{kind} mask", "") for kind in ("inverted", "swapped", "mirrored", "shifted", "copied", "empty")},
    "outlier": ("mask", " far from the others"),
    "skipped_slices": ("mask", " with skipped slices"),
}
"""What each kind of finding counts, and the words that follow."""


def summary(tables: Tables) -> list[str]:
    parts = (_scope, _failures, _agreement, _standing, _habits, _faults, _queue)
    return [sentence(text) for part in parts for text in part(tables)]


def standings(pairs: DataFrame) -> DataFrame:
    """For each structure and rater: whether clearly `ahead` of, or `behind`, most of those compared."""
    import pandas as pd

    lead = pairs["difference"].where(pairs["separable"].fillna(False), 0)
    sides = [pairs.assign(lead=lead), pairs.assign(rater=pairs["other_rater"], lead=-lead)]
    both = pd.concat(sides, ignore_index=True)
    shares = both.assign(ahead=both["lead"] > 0, behind=both["lead"] < 0).groupby(["structure", "rater"])
    ahead, behind = (shares[side].mean() for side in ("ahead", "behind"))
    return pd.DataFrame({"ahead": (ahead > 0.5) & (behind == 0), "behind": behind > 0.5}).reset_index()


def some(names: Iterable[str], noun: str) -> str:
    items = list(names)
    return joined(items if len(items) <= FEW + 1 else [*items[:FEW], counted(len(items) - FEW, f"more {noun}")])


def _scope(tables: Tables) -> Iterable[str]:
    agreement, raters = tables["agreement"], tables["raters"]["rater"].nunique()
    if tables["cases"].empty:
        yield "No case could be audited."
        return
    structures = agreement["structure"]
    what = joined(list(structures)) if 1 < len(structures) <= FEW else counted(len(structures), "structure")
    cases = counted(tables["cases"]["case"].nunique(), "case")
    yield (
        f"{counted(raters, 'rater')} annotated {what} in {cases}."
        if raters
        else f"This audit covers {what} in {cases}."
    )
    if len(pooled := structures[agreement["raters"] == 0]):
        yield (
            f"The files hold only pooled votes for {some(pooled, 'structure')}, not who drew what, "
            "so agreement is measured but no rater can be judged."
        )


def _failures(tables: Tables) -> Iterable[str]:
    findings = tables["findings"]
    if len(cases := findings.loc[findings["kind"] == "failed", "case"].dropna().unique()):
        yield f"{counted(len(cases), 'case')} could not be processed: {some(cases, 'case')}."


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
        yield "No structure has more than two raters, and agreement cannot show which of two is right."
        return
    standing = standings(tables["pairs"])
    for side, how in (("ahead", "closer to"), ("behind", "further from")):
        if who := _who(standing[standing[side]], tables):
            yield f"Clearly {how} the group than most colleagues: {who}."
    if not standing[["ahead", "behind"]].any(axis=None):
        yield "The data does not single out any rater as clearly better or worse than most colleagues."


def _habits(tables: Tables) -> Iterable[str]:
    findings = tables["findings"]
    for kind, how in (("large", "larger"), ("small", "smaller")):
        if who := _who(findings[findings["kind"] == kind], tables):
            yield f"Consistently drawing {how} than the others: {who}."


def _who(rows: DataFrame, tables: Tables) -> str:
    """The raters in `rows`, each with the structures concerned; the most concerned first."""

    def where(structures: list[str]) -> str:
        if len(structures) == len(tables["agreement"]):
            return " (every structure)" if len(structures) > 1 else ""
        return f" ({some(structures, 'structure')})"

    groups = sorted(rows.groupby("rater")["structure"], key=lambda group: -len(group[1]))
    return some((named(rater) + where(sorted(structures)) for rater, structures in groups), "rater")


def _faults(tables: Tables) -> Iterable[str]:
    findings = tables["findings"]
    # A copy or a conflict is listed under each of its raters.
    counts = findings.drop_duplicates(["case", "structure", "message"])["kind"].value_counts()
    if faults := [counted(counts[kind], noun) + tail for kind, (noun, tail) in FAULTS.items() if kind in counts]:
        left_out = len(findings[findings["left_out"].fillna(False)].drop_duplicates(["case", "structure", "rater"]))
        yield f"The checks found {joined(faults)}." + (
            f" The default consensus leaves out {counted(left_out, 'mask')}." if left_out else ""
        )
    elif len(tables["pairs"]):
        yield "The checks found no mask that is copied, misplaced, empty or far from the others."


def _queue(tables: Tables) -> Iterable[str]:
    if tables["cases"]["case"].nunique() > 1 and tables["cases"]["dice"].notna().any():
        first = list(tables["cases"]["case"].unique()[:FEW])
        yield f"Review these cases first: {joined(first)}."
