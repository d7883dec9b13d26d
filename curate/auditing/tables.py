"""The audit's tables: their columns, types and meanings. Importing this module does not import pandas."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from curate.metrics.registry import AUDITED, Unit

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


_CASE = {"case": Column(TEXT, "The case.")}
_STRUCTURE = {"structure": Column(TEXT, "The structure.")}
_RATER = {"rater": Column(TEXT, "The rater.")}
_UNIT = {"unit": Column(TEXT, "`mm`, or `px` where the spacing is unknown.")}
_WHY_NULL = {"why_null": Column(TEXT, "Why values in this row are null; null if none is.")}
_MEASURED = {name: Column(COUNT if one.unit is Unit.COUNT else NUMBER, one.meaning) for name, one in AUDITED.items()}

TABLES: dict[str, dict[str, Column]] = {
    # A row for each annotation. Pooled votes have none.
    "ratings": {
        **_CASE,
        **_STRUCTURE,
        **_RATER,
        "read": Column(TEXT, "Which of the rater's reads this is."),
        **_UNIT,
        "others": Column(COUNT, "How many other raters' masks make up the consensus."),
        "volume": Column(NUMBER, "The mask's volume in `unit`³, or its area in `unit`² on a single slice."),
        **_MEASURED,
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
        **_with_intervals({name: measure.meaning for name, measure in AUDITED.items()}),
        "findings": Column(COUNT, "How many findings name the rater for this structure."),
        **_WHY_NULL,
    },
    # A row for each structure and pair of raters who share a case, with `rater` before `other_rater` by name.
    "pairs": {
        **_STRUCTURE,
        **_RATER,
        "other_rater": Column(TEXT, "The second rater of the pair."),
        "cases": Column(COUNT, "How many cases both annotated."),
        **_UNIT,
        **_with_intervals({"dice": "The mean Dice between the two."}),
        "hausdorff_95": Column(NUMBER, "The mean 95% Hausdorff distance between the two, in `unit`."),
        "mean_surface_distance": Column(NUMBER, "The mean surface distance between the two, in `unit`."),
        **_with_intervals({"difference": "`adjusted_dice` of `rater` minus that of `other_rater`."}),
        "separable": Column(FLAG, "Whether the data shows which of the two agrees better with the others."),
        **_WHY_NULL,
    },
    # A row for each case and structure, in the order of the review queue. Failed cases are in `findings` only.
    "cases": {
        **_CASE,
        **_STRUCTURE,
        "rank": Column(COUNT, "The place in the review queue; 1 is the first to look at."),
        "reason": Column(TEXT, "Why it has that place, as a sentence."),
        "raters": Column(COUNT, "How many raters, or levels of pooled votes, there are."),
        "dice": Column(NUMBER, "The mean Dice over all pairs of raters, weighted by their sizes."),
        "alpha": Column(NUMBER, "Krippendorff's alpha over the marked voxels and as many of background."),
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
        **_with_intervals(
            {
                "dice": "The mean over cases of the Dice between raters.",
                "alpha": "The mean over cases of Krippendorff's alpha.",
                "icc": "The intraclass correlation of the raters' volumes (absolute agreement, single rater).",
            }
        ),
        **_WHY_NULL,
    },
}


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

    def done(self) -> dict[str, Any]:
        """Return the row with its column `why_null`."""
        why = " ".join(f"{', '.join(columns)}: {reason}." for reason, columns in self._nulls.items())
        return {**self, "why_null": why or None}
