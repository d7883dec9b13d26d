"""Finding every problem of a cohort, in one pass that changes nothing."""

import difflib
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from curate.errors import CurateError, GeometryError
from curate.findings import Finding, failure
from curate.formats import ChangedError, verify
from curate.ingestion.checks.evidence import Sampler
from curate.ingestion.checks.objections import Severity
from curate.ingestion.checks.readings import check_reading
from curate.ingestion.config import Config
from curate.ingestion.discovery.entry import Entry, identity
from curate.ingestion.groups import lists_by_key, sets_by_key
from curate.ingestion.naming.names import side_of
from curate.manifest.loading import load_usable
from curate.manifest.row import CaseRows, Row
from curate.manifest.schema import Manifest
from curate.metrics.overlap import overlap
from curate.model import Annotation, Case
from curate.tasks import Failure, Mapper, attempt
from curate.text import counted, listed, plain, sentence

SAME_DICE = 0.5
"""Two raters' masks that overlap this much show one thing, if neither rater has the other's name for it."""

SAME_SPELLING = 0.8
"""Names this alike, by difflib's ratio, differ by about a letter in five, as `tumor` and `tumour` do."""

_KIND_OF_ERROR: dict[type, str] = {ChangedError: "changed", GeometryError: "geometry"}

type NamePair = tuple[str, str]


@dataclass(frozen=True)
class CaseCheck:
    """What checking one case found."""

    problems: list[Finding]
    synonyms: list[NamePair]
    """The pairs of names under which different raters drew the same thing."""


def check(manifest: Manifest, run: Mapper) -> list[Finding]:
    """Return unusable files, stray label values, names that may mean one structure, and signs of a misread layout."""
    cases = manifest.cases()
    findings: list[Finding] = []
    cases_of_synonyms: defaultdict[NamePair, list[str]] = defaultdict(list)
    for case, result in zip(cases, run(check_case, cases, "Checking")):
        if isinstance(result, Failure):
            findings.append(failure(case.name, result.message, kind="unreadable"))
            continue
        findings += result.problems
        for pair in result.synonyms:
            cases_of_synonyms[pair].append(case.name)
    rows = [row for row in manifest.rows if row.role.is_rater and not row.problem]
    return [*findings, *_stray_labels(rows), *_naming_findings(rows, cases_of_synonyms), *_layout(rows, run)]


def check_case(rows: CaseRows) -> CaseCheck:
    """Open all files of a case, pixels included. A problem that several rows share is reported once."""
    problems: dict[str, Finding] = {}

    def record(cause: str, rater: str | None, kind: str) -> None:
        problems.setdefault(cause, failure(rows.name, cause, rater, kind))

    def record_error(row: Row | None, error: CurateError) -> None:
        record(str(error), row.rater if row else None, _KIND_OF_ERROR.get(type(error), "unreadable"))

    for row in rows.rows:
        if row.problem:
            # A problem that several raters' rows have lies with the image, and with none of them.
            is_shared = any(other.problem == row.problem and other.rater != row.rater for other in rows.rows)
            record(row.problem, None if is_shared else row.rater, "failed")
            try:
                verify(row.mask, row.mask_hash)
            except CurateError as error:
                record_error(row, error)

    case = load_usable(replace(rows, rows=tuple(row for row in rows.rows if not row.problem)), record_error)
    if case and case.image:
        pixels = attempt(case.image.read, case.grid.box)
        if isinstance(pixels, Failure):
            record(pixels.message, None, "unreadable")
    return CaseCheck(list(problems.values()), _synonyms(case) if case else [])


def _layout(rows: Sequence[Row], run: Mapper) -> Iterator[Finding]:
    """Yield what the checks of a layout have against the rows, on a few of their cases."""
    rows_of = lists_by_key(((row.case, row.rater, identity(row.mask)), row) for row in rows)
    raters_of = sets_by_key((identity(row.mask), row.rater) for row in rows)
    entries = []
    for own in rows_of.values():
        # A file is judged whole, unless raters share it.
        is_shared = len(raters_of[identity(own[0].mask)]) > 1
        for row in [row for row in own if row.keys] if is_shared else own[:1]:
            structure = row.structure.name if is_shared or len(own) == 1 else ""
            entry = Entry(row.case, row.rater, row.mask, row.image, structure=structure, channels=row.channels)
            entries.append(replace(entry, segments=row.keys) if is_shared else entry)
    for objection in check_reading(entries, Config(), (), Sampler(run)).objections:
        if objection.severity != Severity.DOUBTS:
            cause = f"{sentence(objection.text)}. If that is wrong, ingest again with other patterns or with --ignore."
            yield Finding(None, None, objection.rater, "layout", {"cause": cause})


def _synonyms(case: Case) -> list[NamePair]:
    drawn: defaultdict[str, list[Annotation]] = defaultdict(list)
    for annotation in case.annotations:
        if annotation.mask and not annotation.pooled:
            drawn[annotation.structure].append(annotation)
    raters = {name: {annotation.rater for annotation in annotations} for name, annotations in drawn.items()}
    pairs = []
    for first, second in itertools.combinations(sorted(drawn), 2):
        dices = (overlap(a.mask, b.mask).dice or 0 for a, b in itertools.product(drawn[first], drawn[second]))
        if raters[first].isdisjoint(raters[second]) and any(dice >= SAME_DICE for dice in dices):
            pairs.append((first, second))
    return pairs


def _stray_labels(rows: Sequence[Row]) -> Iterator[Finding]:
    """Yield a finding for each value of a label map that no second rater drew in any case."""
    drawn = lists_by_key((row.structure.name, row) for row in rows if row.keys)
    for name in sorted({row.structure.name for row in rows if not row.keys}):
        is_named_after_value = re.search(r"-[0-9a-f]+$", name)
        if is_named_after_value and len({row.rater for row in drawn[name]}) == 1:
            first = drawn[name][0]
            message = (
                f"{first.mask.path}: no other rater uses its value {first.structure.label or first.keys[0]} "
                f'({counted(len(drawn[name]), "file")} in all). If it is a slip, correct it, or put drop = ["{name}"] '
                "in a --config and ingest again."
            )
            yield Finding(first.case, name, first.rater, "stray_label", {"cause": message})


def _naming_findings(rows: Sequence[Row], cases_of_synonyms: Mapping[NamePair, Sequence[str]]) -> Iterator[Finding]:
    """Yield a finding for each group of names that may mean one structure, with the config line that joins them."""
    raters = sets_by_key((row.structure.name, row.rater) for row in rows if row.keys)
    names_of_rater = sets_by_key(((row.case, row.rater), row.structure.name) for row in rows if row.keys)

    reasons = {
        pair: f"their masks overlap in {counted(len(cases), 'case')}" for pair, cases in cases_of_synonyms.items()
    }
    for first, second in itertools.combinations(sorted(raters), 2):
        if raters[first].isdisjoint(raters[second]) and _spelled_alike(first, second):
            reasons.setdefault((first, second), "they are spelled alike")

    for group in _name_groups(list(reasons), {frozenset(names) for names in names_of_rater.values()}):
        usual, *rare = sorted(group, key=lambda name: (-len(raters[name]), name))
        reason = next(reason for pair, reason in reasons.items() if group.issuperset(pair))
        rare_names = " and ".join(f"'{name}' ({listed(raters[name])})" for name in rare)
        config_line = " = ".join(json.dumps(side, ensure_ascii=False) for side in (usual, [usual, *rare]))
        message = (
            f"{rare_names} may be what others ({listed(raters[usual])}) call '{usual}': {reason}. "
            f"If so, put {config_line} under [structures] in a --config and ingest again."
        )
        rare_raters = {rater for name in rare for rater in raters[name]}
        only_rater = min(rare_raters) if len(rare_raters) == 1 else None
        yield Finding(None, rare[0], only_rater, "naming", {"cause": message})


def _name_groups(pairs: Sequence[NamePair], used_together: set[frozenset[str]]) -> list[frozenset[str]]:
    """Join the pairs into groups. Two names that a rater used in one case are two things, and never share a group."""
    group_of = {name: frozenset({name}) for pair in pairs for name in pair}
    for first, second in pairs:
        group = group_of[first] | group_of[second]
        if all(len(group & names) < 2 for names in used_together):
            group_of.update(dict.fromkeys(group, group))
    return sorted({group for group in group_of.values() if len(group) > 1}, key=min)


def _spelled_alike(first: str, second: str) -> bool:
    """Return whether two names differ little, in any order of their words, and not in a number or a side."""
    if re.findall(r"\d+", first) != re.findall(r"\d+", second) or side_of(first) != side_of(second):
        return False
    first, second = (" ".join(sorted(plain(name).split())) for name in (first, second))
    matcher = difflib.SequenceMatcher(None, first, second)
    # The quick ratio is an upper bound that rules out most pairs at little cost.
    return matcher.quick_ratio() >= SAME_SPELLING and matcher.ratio() >= SAME_SPELLING
