"""second_reads.csv: the masks that only one rater drew, with those first that a second would most likely dispute."""

from collections.abc import Iterable
from pathlib import Path

from curate.manifest.row import Row
from curate.report.spreadsheet import rows_to_csv

SECOND_READS = "second_reads.csv"
EXPECTED_DICE = "expected_dice"
"""The column of consensus.parquet that holds the forecast."""


def write_second_reads(consensus: Iterable[Row], path: Path) -> int:
    """Write the ranking, unless no mask has a forecast, and return its length."""
    rows = [
        (row.extra[EXPECTED_DICE], row.case, row.structure.name, ", ".join(row.extra["raters"]))
        for row in consensus
        if row.extra.get(EXPECTED_DICE) is not None
    ]
    if rows:
        ranked = [(rank, *names, round(dice, 3)) for rank, (dice, *names) in enumerate(sorted(rows), 1)]
        path.write_bytes(rows_to_csv([("rank", "case", "structure", "rater", EXPECTED_DICE), *ranked]))
    return len(rows)
