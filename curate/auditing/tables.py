"""The audit's tables: their columns, types and meanings. Importing this module does not import pandas."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from curate.metrics.registry import AGAINST_OTHERS, AUDITED, OF_CANDIDATES, PANEL, SYMMETRIC, Measure, Unit

if TYPE_CHECKING:
    import pandas as pd

TEXT, COUNT, NUMBER, FLAG = "string", "Int64", "float64", "boolean"


class Column(NamedTuple):
    dtype: str
    meaning: str


def _with_intervals(meanings: Mapping[str, str]) -> dict[str, Column]:
    columns = {}
    for name, meaning in meanings.items():
        columns[name] = Column(NUMBER, meaning)
        columns[f"{name}_low"] = Column(NUMBER, f"The lower end of the 95% interval of `{name}`.")
        columns[f"{name}_high"] = Column(NUMBER, f"The upper end of the 95% interval of `{name}`.")
    return columns


def _single(measures: Mapping[str, Measure], prefix: str = "") -> dict[str, Column]:
    """Return the columns that hold these measures of one case."""
    return {
        prefix + name: Column(COUNT if measure.unit is Unit.COUNT else NUMBER, measure.meaning)
        for name, measure in measures.items()
    }


def _means(measures: Mapping[str, Measure]) -> dict[str, Column]:
    """Return the columns that hold the means of these measures over cases, with their intervals."""
    return _with_intervals({name: measure.meaning for name, measure in measures.items()})


_CASE = {"case": Column(TEXT, "The case.")}
_STRUCTURE = {"structure": Column(TEXT, "The structure.")}
_RATER = {"rater": Column(TEXT, "The rater.")}
_PAIR = {**_RATER, "other_rater": Column(TEXT, "The second rater of the pair.")}
_CANDIDATE = {"candidate": Column(TEXT, "The candidate.")}
_AUTHOR = {"role": Column(TEXT, "`rater`, `candidate` or `consensus`."), "name": Column(TEXT, "Whose masks they are.")}
_AGAINST = {"against": Column(TEXT, "What the masks are measured against: `raters` or `reference`.")}
_UNIT = {"unit": Column(TEXT, "`mm`, or `px` where the spacing is unknown.")}
_VOLUME = {"volume": Column(NUMBER, "The mask's volume in `unit`³, or its area in `unit`² on a single slice.")}
_VERDICT = {
    "margin": Column(NUMBER, "How much worse than the raters the candidate may be and still be non-inferior."),
    "verdict": Column(TEXT, "`non-inferior`, `inferior` or `undecided`."),
    "cases_needed": Column(COUNT, "If it is undecided, about how many cases in all would decide it."),
}
_WHY_NULL = {"why_null": Column(TEXT, "Why values in this row are null; null if none is.")}

TABLES: dict[str, dict[str, Column]] = {
    # A row for each annotation. Pooled votes have none.
    "ratings": {
        **_CASE,
        **_STRUCTURE,
        **_RATER,
        "read": Column(TEXT, "Which of the rater's reads this is."),
        **_UNIT,
        "others": Column(COUNT, "How many other raters' masks make up the consensus."),
        **_VOLUME,
        **_single(AUDITED),
        "left_out": Column(FLAG, "Whether a finding keeps this annotation out of the default fusion."),
        **_WHY_NULL,
    },
    # A row for each structure and rater. Measures are means over the rater's first reads.
    "raters": {
        **_STRUCTURE,
        **_RATER,
        "cases": Column(COUNT, "How many cases the rater annotated."),
        **_UNIT,
        **_with_intervals({"adjusted_dice": "The Dice to expect if the rater had drawn every case."}),
        "rank": Column(COUNT, "1 plus the number of raters who are clearly better; null if none can be compared."),
        "verdict": Column(TEXT, "In words: who is clearly better or worse, and whom the data cannot tell apart."),
        **_means(AUDITED),
        **_with_intervals({"habit": "Size against the median rater, allowing for who shared the cases: 0.1 is +10%."}),
        "overlap_group": Column(COUNT, "Raters with the same number are linked by shared cases, and can be compared."),
        "findings": Column(COUNT, "How many findings name the rater for this structure."),
        **_WHY_NULL,
    },
    # A row for each structure and pair of raters who share a case, with `rater` before `other_rater` by name.
    "pairs": {
        **_STRUCTURE,
        **_PAIR,
        "cases": Column(COUNT, "How many cases both annotated."),
        **_UNIT,
        **_means(SYMMETRIC),
        **_with_intervals({"difference": "`adjusted_dice` of `rater` minus that of `other_rater`."}),
        "separable": Column(FLAG, "Whether the data shows which of the two agrees better with the others."),
        "volume_cases": Column(COUNT, "How many cases the Bland–Altman analysis of volumes rests on."),
        **_with_intervals({"volume_difference": "The mean volume of `rater` minus that of `other_rater`."}),
        "volume_lower_limit": Column(NUMBER, "The lower limit of agreement of that difference."),
        "volume_upper_limit": Column(NUMBER, "Its upper limit of agreement."),
        **_with_intervals({"relative_difference": "The same difference, as a fraction of the two volumes' mean."}),
        "relative_lower_limit": Column(NUMBER, "The lower limit of agreement of that fraction."),
        "relative_upper_limit": Column(NUMBER, "Its upper limit of agreement."),
        **_WHY_NULL,
    },
    # A row for each case and structure, in the order of the review queue. Failed cases are in `findings` only.
    "cases": {
        **_CASE,
        **_STRUCTURE,
        "rank": Column(COUNT, "The place in the review queue; 1 is the first to look at."),
        "reason": Column(TEXT, "Why it has that place, as a sentence."),
        "raters": Column(COUNT, "How many raters, or levels of pooled votes, there are."),
        **_UNIT,
        **_single(PANEL),
        "disputed": Column(NUMBER, "The share of the marked voxels on which the raters disagree."),
        "findings": Column(COUNT, "How many findings there are."),
        **_WHY_NULL,
    },
    # A row for each finding. Fields that do not apply are null.
    "findings": {
        **_CASE,
        **_STRUCTURE,
        **_RATER,
        "kind": Column(TEXT, "One of the kinds of finding."),
        "message": Column(TEXT, "What is wrong, with its evidence, in plain words."),
        "other_rater": Column(TEXT, "The second rater of a copy or a conflict."),
        "left_out": Column(FLAG, "Whether it keeps this annotation out of the default fusion."),
    },
    # A row for each structure.
    "agreement": {
        **_STRUCTURE,
        "cases": Column(COUNT, "How many cases have the structure."),
        "raters": Column(COUNT, "How many raters annotated it; 0 for pooled votes."),
        "independent_cases": Column(COUNT, "How many of the cases have two independent masks and something marked."),
        "patients": Column(COUNT, "How many patients those cases are of."),
        **_UNIT,
        "tolerance": Column(NUMBER, "How far apart outlines may lie and still agree, in `unit`."),
        **_means(PANEL),
        **_with_intervals(
            {
                "class_agreement": "Of the objects that two raters drew, one as this structure: how often both did.",
                "class_kappa": "The same beyond chance: Fleiss' kappa of this structure against the others.",
                "icc": "The intraclass correlation of the raters' volumes (absolute agreement, single rater).",
            }
        ),
        **_WHY_NULL,
    },
    # A row for each case, structure and pair of raters.
    "case_pairs": {
        **_CASE,
        **_STRUCTURE,
        **_PAIR,
        **_UNIT,
        **_single(SYMMETRIC),
        **_VOLUME,
        "other_volume": Column(NUMBER, "The volume of the second rater's mask."),
        "sound": Column(FLAG, "Whether neither mask is misplaced, or a copy of the other."),
        **_WHY_NULL,
    },
    # A row for each structure, author, yardstick and size of object. Counts are sums over cases.
    "detection": {
        **_STRUCTURE,
        **_AUTHOR,
        **_AGAINST,
        "size": Column(TEXT, "The objects' diameter, or `all`."),
        **_UNIT,
        "in_reference": Column(NUMBER, "The objects of this size in what the masks are measured against."),
        "found": Column(NUMBER, "Those of them that have a match."),
        "in_mask": Column(NUMBER, "The objects of this size in the masks."),
        "confirmed": Column(NUMBER, "Those of them that have a match."),
        **_with_intervals(
            {
                "sensitivity": "`found` over `in_reference`.",
                "precision": "`confirmed` over `in_mask`.",
                "f1": "`found` and `confirmed` over `in_reference` and `in_mask`.",
            }
        ),
        **_WHY_NULL,
    },
    # A row for each pair of raters and pair of structures: together, each pair's confusion matrix.
    "classes": {
        **_PAIR,
        **_STRUCTURE,
        "other_structure": Column(TEXT, "The structure as which the second rater drew the objects."),
        "objects": Column(COUNT, "How many such objects both drew."),
    },
    # A row for each candidate, structure and measure.
    "candidates": {
        **_CANDIDATE,
        **_STRUCTURE,
        "measure": Column(TEXT, "The measure. A bias is compared by its size, without its sign."),
        **_UNIT,
        "cases": Column(COUNT, "In how many cases the candidate is compared with the raters."),
        "patients": Column(COUNT, "How many patients those cases are of."),
        "missing_cases": Column(COUNT, "In how many cases the raters could be scored, but the candidate could not."),
        "mean": Column(NUMBER, "The candidate's mean."),
        "raters_mean": Column(NUMBER, "The mean of the raters whose place the candidate took."),
        **_with_intervals({"difference": "The mean over cases of the candidate's value minus the raters'."}),
        **_VERDICT,
        **_WHY_NULL,
    },
    # A row for each case, structure, candidate and rater left out.
    "candidate_ratings": {
        **_CASE,
        **_STRUCTURE,
        **_CANDIDATE,
        "rater": Column(TEXT, "The rater whose place the candidate takes."),
        **_UNIT,
        "others": Column(COUNT, "How many other raters' masks make up the consensus that both are measured against."),
        "copies": Column(COUNT, "How many raters take no part, because their masks are copies of the candidate's."),
        "skipped_slices": Column(COUNT, "How many slices the candidate skipped, which count as not annotated."),
        **_single(OF_CANDIDATES),
        **_single(OF_CANDIDATES, prefix="rater_"),
        **_WHY_NULL,
    },
    # A row for each structure with a reference, and each rater, candidate and consensus.
    "references": {
        **_STRUCTURE,
        **_AUTHOR,
        "cases": Column(COUNT, "How many cases have both this mask and a reference."),
        **_UNIT,
        **_means(AGAINST_OTHERS),
        **_with_intervals({"difference": "A candidate's Dice with the reference minus the raters', case by case."}),
        **_VERDICT,
        **_WHY_NULL,
    },
    # A row for each mask that has a reference.
    "reference_ratings": {
        **_CASE,
        **_STRUCTURE,
        **_AUTHOR,
        **_UNIT,
        **_VOLUME,
        "reference_volume": Column(NUMBER, "The reference's volume."),
        **_single(AGAINST_OTHERS),
        "sound": Column(FLAG, "Whether the mask is neither misplaced nor a copy."),
        **_WHY_NULL,
    },
    # A row for each value of a user's column, structure, author and measure.
    "groups": {
        "column": Column(TEXT, "The user's column."),
        "value": Column(TEXT, "Its value in this group."),
        **_STRUCTURE,
        "role": Column(TEXT, "`panel` for the raters' agreement, `raters` for all their ratings, or an author's role."),
        "name": Column(TEXT, "Whose masks they are."),
        **_AGAINST,
        "measure": Column(TEXT, "The measure."),
        **_UNIT,
        "cases": Column(COUNT, "How many of the group's cases have a value."),
        **_with_intervals({"mean": "The group's mean.", "difference": "That mean minus the mean of all other groups."}),
        **_WHY_NULL,
    },
}

ALWAYS_WRITTEN = ("ratings", "raters", "pairs", "cases", "findings", "agreement", "case_pairs", "detection")
"""The other tables are written only if they have rows."""


def table(name: str, rows: Any) -> pd.DataFrame:
    """Return the rows (dictionaries, or a frame) with exactly the columns and types of the named table."""
    import pandas as pd

    types = {column: spec.dtype for column, spec in TABLES[name].items()}
    return pd.DataFrame(rows, columns=list(types)).astype(types).reset_index(drop=True)


class Row(dict[str, Any]):
    """A row under construction, which keeps the reason for each null."""

    def __init__(self, **values: Any) -> None:
        super().__init__(values)
        self._nulls: dict[str, list[str]] = {}

    def explain(self, reason: str, *columns: str) -> None:
        """Give this reason for those of the columns that have neither a value nor an earlier reason."""
        explained = {column for own in self._nulls.values() for column in own}
        new = [column for column in columns if self.get(column) is None and column not in explained]
        if new:
            self._nulls.setdefault(reason, []).extend(new)

    def include(self, other: Row) -> None:
        """Take over another row's values, and its reasons."""
        self.update(other)
        for reason, columns in other._nulls.items():
            self.explain(reason, *columns)

    def done(self) -> dict[str, Any]:
        """Return the row with its column `why_null`."""
        why = " ".join(f"{', '.join(columns)}: {reason}." for reason, columns in self._nulls.items())
        return {**self, "why_null": why or None}
