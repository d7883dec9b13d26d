"""The audit's tables: their columns and types, which docs/reference/audit.md explains. This does not import pandas."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from curate.metrics.detection import Detections
from curate.metrics.registry import AGAINST_OTHERS, AUDITED, OF_CANDIDATES, PANEL, SYMMETRIC, Measure, Unit

if TYPE_CHECKING:
    import pandas as pd

TEXT, COUNT, NUMBER, FLAG = "string", "Int64", "float64", "boolean"

type Types = dict[str, str]
"""The type of each column, in the columns' order."""


def _texts(*names: str) -> Types:
    return dict.fromkeys(names, TEXT)


def _counts(*names: str) -> Types:
    return dict.fromkeys(names, COUNT)


def _numbers(*names: str) -> Types:
    return dict.fromkeys(names, NUMBER)


def _with_intervals(*names: str) -> Types:
    return {name + end: NUMBER for name in names for end in ("", "_low", "_high")}


def _of_one_case(measures: Mapping[str, Measure], prefix: str = "") -> Types:
    return {prefix + name: COUNT if measure.unit is Unit.COUNT else NUMBER for name, measure in measures.items()}


_UNIT, _WHY_NULL = _texts("unit"), _texts("why_null")
_VERDICT = {**_with_intervals("difference"), "margin": NUMBER, "verdict": TEXT, "cases_needed": COUNT}

TABLES: dict[str, Types] = {
    "ratings": {
        **_texts("case", "structure", "rater", "read", "unit"),
        "others": COUNT,
        "volume": NUMBER,
        **_of_one_case(AUDITED),
        "left_out": FLAG,
        **_WHY_NULL,
    },
    "raters": {
        **_texts("structure", "rater"),
        "cases": COUNT,
        **_UNIT,
        **_with_intervals("adjusted_dice"),
        "rank": COUNT,
        "verdict": TEXT,
        **_with_intervals(*AUDITED, "habit"),
        **_counts("overlap_group", "findings"),
        **_WHY_NULL,
    },
    "pairs": {
        **_texts("structure", "rater", "other_rater"),
        "cases": COUNT,
        **_UNIT,
        **_with_intervals(*SYMMETRIC, "difference"),
        "separable": FLAG,
        "volume_cases": COUNT,
        **_with_intervals("volume_difference"),
        **_numbers("volume_lower_limit", "volume_upper_limit"),
        **_with_intervals("relative_difference"),
        **_numbers("relative_lower_limit", "relative_upper_limit"),
        **_WHY_NULL,
    },
    "cases": {
        **_texts("case", "structure"),
        "rank": COUNT,
        "reason": TEXT,
        "raters": COUNT,
        **_UNIT,
        **_of_one_case(PANEL),
        "disputed": NUMBER,
        "findings": COUNT,
        **_WHY_NULL,
    },
    "findings": {**_texts("case", "structure", "rater", "kind", "message", "other_rater"), "left_out": FLAG},
    "agreement": {
        "structure": TEXT,
        **_counts("cases", "raters", "independent_cases", "patients"),
        **_UNIT,
        "tolerance": NUMBER,
        **_with_intervals(*PANEL, "class_agreement", "class_kappa", "icc"),
        **_WHY_NULL,
    },
    "case_pairs": {
        **_texts("case", "structure", "rater", "other_rater", "unit"),
        **_of_one_case(SYMMETRIC),
        **_numbers("volume", "other_volume"),
        "sound": FLAG,
        **_WHY_NULL,
    },
    "detection": {
        **_texts("structure", "role", "name", "against", "size", "unit"),
        **_numbers(*Detections._fields),
        **_with_intervals("sensitivity", "precision", "f1"),
        **_WHY_NULL,
    },
    "classes": {**_texts("rater", "other_rater", "structure", "other_structure"), "objects": COUNT},
    "candidates": {
        **_texts("candidate", "structure", "measure", "unit"),
        **_counts("cases", "patients", "missing_cases"),
        **_numbers("mean", "raters_mean"),
        **_VERDICT,
        **_WHY_NULL,
    },
    "candidate_ratings": {
        **_texts("case", "structure", "candidate", "rater", "unit"),
        **_counts("others", "copies", "skipped_slices"),
        **_of_one_case(OF_CANDIDATES),
        **_of_one_case(OF_CANDIDATES, prefix="rater_"),
        **_WHY_NULL,
    },
    "references": {
        **_texts("structure", "role", "name"),
        "cases": COUNT,
        **_UNIT,
        **_with_intervals(*AGAINST_OTHERS),
        **_VERDICT,
        **_WHY_NULL,
    },
    "reference_ratings": {
        **_texts("case", "structure", "role", "name", "unit"),
        **_numbers("volume", "reference_volume"),
        **_of_one_case(AGAINST_OTHERS),
        "sound": FLAG,
        **_WHY_NULL,
    },
    "groups": {
        **_texts("column", "value", "structure", "role", "name", "against", "measure", "unit"),
        "cases": COUNT,
        **_with_intervals("mean", "difference"),
        **_WHY_NULL,
    },
}

ALWAYS_WRITTEN = ("ratings", "raters", "pairs", "cases", "findings", "agreement", "case_pairs", "detection")
"""The other tables are written only if they have rows."""

RECORDED: dict[str, Types] = {
    "ratings": TABLES["ratings"] | _numbers("first", "misplaced", "excess", "log_size", "independent"),
    "case_pairs": TABLES["case_pairs"] | {"flat": "bool"},
    "cases": TABLES["cases"] | {"flat": "bool", "tolerance": NUMBER, "volumes": "object"},
    "classes": TABLES["classes"] | _texts("case"),
    "detection": _texts("case", "structure", "role", "name", "against", "unit") | _numbers("size", *Detections._fields),
    "candidate_ratings": TABLES["candidate_ratings"],
    "reference_ratings": TABLES["reference_ratings"],
}
"""The rows that are kept of each case, besides its findings. Their further columns serve the cohort's tables."""

RECORD_FORMAT = 4
"""This rises whenever a record's content changes, so that the records of an earlier curate are made anew."""

type Rows = list[dict[str, Any]]
type CaseRecord = dict[str, Rows]
"""One case's `RECORDED` rows and its `findings`. They hold only JSON values, so that they can be stored."""


def table(name: str, rows: Rows | pd.DataFrame, schemas: Mapping[str, Types] = TABLES) -> pd.DataFrame:
    """Return the rows (dictionaries, or a frame) with exactly the columns and types of the named table."""
    import pandas as pd

    types = schemas[name]
    if isinstance(rows, pd.DataFrame):
        return rows.reindex(columns=list(types)).astype(types).reset_index(drop=True)
    # Converting a frame's columns one by one would take longer than auditing a small cohort.
    columns = {column: pd.Series([row.get(column) for row in rows], dtype=dtype) for column, dtype in types.items()}
    return pd.DataFrame(columns)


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
