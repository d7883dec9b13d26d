"""From the records of single cases to the audit's tables. The order of the records changes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import pandas as pd

from curate.auditing.breakdowns import detection_rows, group_rows
from curate.auditing.candidates import candidate_rows, reference_rows
from curate.auditing.grouping import Grouping
from curate.auditing.means import commonest
from curate.auditing.options import Study
from curate.auditing.panels import agreement_row, pair_row
from curate.auditing.queue import QueueEntry, review_queue
from curate.auditing.raters import RaterVerdict, habit_columns, rater_row, size_bias, standings_of
from curate.auditing.tables import RECORDED, TABLES, TEXT, CaseRecord, Rows, table
from curate.findings import KINDS, Finding, Names
from curate.metrics.statistics import patient_numbers

BATCH = 20_000
"""Rows are turned into columns this many at a time, because as dictionaries they take ten times the memory."""
_ROW_ORDER = ("case", "structure", "candidate", "role", "name", "rater", "other_rater", "read")


@dataclass(frozen=True, eq=False)
class Audit(Mapping[str, pd.DataFrame]):
    """The audit's tables by name, and the values from which the sentences in them were written."""

    tables: Mapping[str, pd.DataFrame]
    findings: Sequence[Finding]
    """One for each row of the table `findings`, in its order."""
    queue: Sequence[QueueEntry]
    """One for each row of the table `cases`."""
    verdicts: Sequence[RaterVerdict]
    """One for each row of the table `raters`."""

    def worded(self, names: Names) -> dict[str, pd.DataFrame]:
        """Return the tables with every sentence that names a rater or a structure spelled as `names` says."""
        sentences: dict[tuple[str, str], Sequence[Finding | QueueEntry | RaterVerdict]] = {
            ("findings", "message"): self.findings,
            ("cases", "reason"): self.queue,
            ("raters", "verdict"): self.verdicts,
        }
        tables = dict(self.tables)
        for (name, column), sources in sentences.items():
            texts = pd.array([source.describe(names) for source in sources], TEXT)
            tables[name] = tables[name].assign(**{column: texts})
        return tables

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __len__(self) -> int:
        return len(self.tables)


def audit_cohort(
    records: Iterable[CaseRecord],
    failures: Sequence[Finding] = (),
    study: Study | None = None,
    patients: Mapping[str, str] | None = None,
    groupings: Sequence[Grouping] = (),
) -> Audit:
    """Make the tables that `curate.auditing.tables` lists from the records of `audit_case`, which are read once.

    `patients` names the patient of each case. A case that it lacks is a patient of its own.
    """
    study = study or Study()
    frames, cases, findings = _gather(records, patients or {})
    first_reads = frames["ratings"][frames["ratings"]["first"] == 1]
    units = _units(frames)
    ratings_of, pairs_of = (dict(list(frame.groupby("structure"))) for frame in (first_reads, frames["case_pairs"]))

    rater_rows, verdicts, pair_rows, agreement_rows = [], [], [], []
    for structure, own_cases in frames["cases"].groupby("structure"):
        ratings, unit = ratings_of.get(structure, first_reads[:0]), units[structure]
        standings, habits = standings_of(ratings), habit_columns(ratings)
        for rater, rated in ratings.groupby("rater"):
            rater_rows.append(rater_row(rated, standings.get(rater), habits.get(rater, {}), unit))
            verdicts.append(RaterVerdict(standings.get(rater), has_colleagues=bool(rated.others.any())))
            if bias := size_bias(rated, rater_rows[-1]):
                findings.append(bias)
        if structure in pairs_of:
            for (rater, _), scores in pairs_of[structure].groupby(["rater", "other_rater"]):
                pair_rows.append(pair_row(scores, standings.get(rater), unit))
        agreement_rows.append(agreement_row(own_cases, ratings.rater.nunique(), frames["classes"], unit))

    queue = review_queue(cases, findings)
    counts = Counter((finding.structure, finding.rater) for finding in findings)
    findings = sorted([*findings, *(replace(failure, kind="failed") for failure in failures)], key=_finding_order)
    confusions = frames["classes"].groupby(["rater", "other_rater", "structure", "other_structure"], as_index=False)
    rows: dict[str, Rows | pd.DataFrame] = {
        **frames,
        "raters": [row | {"findings": counts[row["structure"], row["rater"]]} for row in rater_rows],
        "pairs": pair_rows,
        "cases": [{**one.agreement, "rank": rank, "findings": len(one.findings)} for rank, one in enumerate(queue, 1)],
        "findings": [asdict(finding) for finding in findings],
        "agreement": agreement_rows,
        "detection": list(detection_rows(frames["detection"], units, study.sizes)),
        "classes": confusions["objects"].sum(),
        "candidates": list(candidate_rows(frames["candidate_ratings"], first_reads, units, study)),
        "references": list(reference_rows(frames["reference_ratings"], units, study)),
        "groups": list(group_rows(frames | {"ratings": first_reads}, groupings, units)),
    }
    audit = Audit({name: table(name, rows[name]) for name in TABLES}, findings, queue, verdicts)
    return replace(audit, tables=audit.worded(Names()))


def _gather(
    records: Iterable[CaseRecord], patients: Mapping[str, str]
) -> tuple[dict[str, pd.DataFrame], Rows, list[Finding]]:
    """Return the records' rows as frames by name, in which `patient` is a number; the rows of `cases`; the findings."""
    batches: dict[str, list[pd.DataFrame]] = defaultdict(list)
    waiting: dict[str, Rows] = defaultdict(list)
    cases, findings = [], []
    for record in records:
        cases += record["cases"]
        findings += [Finding(**finding) for finding in record["findings"]]
        for name in RECORDED:
            waiting[name] += record[name]
            if len(waiting[name]) >= BATCH:
                batches[name].append(table(name, waiting.pop(name), RECORDED))
    frames = {}
    for name in RECORDED:
        frame = pd.concat([*batches[name], table(name, waiting[name], RECORDED)], ignore_index=True)
        frame = frame.sort_values([column for column in _ROW_ORDER if column in frame], kind="stable")
        frames[name] = frame.assign(patient=patient_numbers(frame["case"].tolist(), patients))
    return frames, cases, findings


def _units(frames: Mapping[str, pd.DataFrame]) -> dict[str, str]:
    """Return the unit in which each structure's lengths are averaged: the commonest of the raters' cases, if any."""
    units: dict[str, str] = {}
    for name in ("candidate_ratings", "reference_ratings", "cases"):
        units |= {structure: commonest(own) for structure, own in frames[name].groupby("structure")["unit"]}
    return units


def _finding_order(finding: Finding) -> tuple[int, str, str, str, str]:
    urgency = list(KINDS).index(finding.kind)
    return urgency, finding.case or "", finding.structure or "", finding.rater or "", finding.message
