"""What the audit keeps of one case, and what it needs to measure one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from curate.auditing.options import Study
from curate.grid import Array
from curate.metrics.detection import Detections

RECORD_FORMAT = 2
"""This rises whenever a record's content changes, so that the records of an earlier curate are made anew."""

type Rows = list[dict[str, Any]]


class CaseRecord(TypedDict):
    """One case's rows for each table. They hold only JSON values, so that they can be stored between runs."""

    ratings: Rows
    case_pairs: Rows
    cases: Rows
    findings: Rows
    classes: Rows
    detection: Rows
    candidate_ratings: Rows
    reference_ratings: Rows


def empty_record() -> CaseRecord:
    return CaseRecord(
        ratings=[],
        case_pairs=[],
        cases=[],
        findings=[],
        classes=[],
        detection=[],
        candidate_ratings=[],
        reference_ratings=[],
    )


@dataclass(frozen=True)
class Measuring:
    """All that decides a case's record besides the case itself and the rules of voting."""

    study: Study = field(default_factory=Study)
    seed: int = 0
    has_classes: bool = True
    """Whether the cohort has several structures. With one, nobody can disagree on an object's class."""


def detection_rows(counts: Array, **labels: Any) -> Iterator[dict[str, Any]]:
    """Yield a row for each size of object that occurs in the counts of `MaskPair.detections_by_size`."""
    by_size: Sequence[Sequence[float]] = counts.tolist()
    for size, own in enumerate(by_size):
        if any(own):
            yield {**labels, "size": size, **Detections(*own)._asdict()}
