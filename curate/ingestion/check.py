"""Every problem of a cohort, in one pass that changes nothing."""

import difflib
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from curate.errors import CurateError, GeometryError
from curate.findings import Finding, failure
from curate.ingestion.naming.names import side_of
from curate.manifest.loading import ChangedError, load_usable, verify
from curate.manifest.row import CaseRows, Row
from curate.manifest.schema import Manifest
from curate.model import Annotation, Case, Role
from curate.tasks import Failure, Mapper, attempt
from curate.text import counted, listed, plain

SAME_DICE = 0.5
"""Two raters' masks that overlap this much show one thing, if neither rater has the other's name for it."""

SAME_SPELLING = 0.8


def check(manifest: Manifest, run: Mapper) -> list[Finding]:
    cases = manifest.cases()
    findings: list[Finding] = []
    twins: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for case, result in zip(cases, run(check_case, cases, "Checking")):
        if isinstance(result, Failure):
            findings.append(failure(case.name, result.message, kind="unreadable"))
            continue
        findings += [failure(case.name, cause, rater, kind) for rater, kind, cause in result["faults"]]
        for first, second in result["twins"]:
            twins[first, second].append(case.name)
    rows = [row for row in manifest.rows if row.role == Role.RATER and not row.problem]
    return [*findings, *_stray_labels(rows), *_names(rows, twins)]


def check_case(rows: CaseRows) -> dict[str, Any]:
    faults: dict[str, tuple[str | None, str]] = {}

    def refuse(row: Row | None, error: CurateError) -> None:
        kinds: dict[type, str] = {ChangedError: "changed", GeometryError: "geometry"}
        faults.setdefault(str(error), (row.rater if row else None, kinds.get(type(error), "unreadable")))

    stored = Counter(row.problem for row in {(row.problem, row.rater): row for row in rows.rows}.values())
    for row in rows.rows:
        if row.problem:
            faults.setdefault(row.problem, (row.rater if stored[row.problem] == 1 else None, "failed"))
            try:
                verify(row.mask, row.mask_hash)
            except CurateError as error:
                refuse(row, error)
    case = load_usable(replace(rows, rows=tuple(row for row in rows.rows if not row.problem)), refuse)
    if case and case.image and isinstance(outcome := attempt(case.image.read, case.grid.box), Failure):
        faults[outcome.message] = None, "unreadable"
    return {"faults": [[*who, message] for message, who in faults.items()], "twins": _twins(case) if case else []}


def _twins(case: Case) -> list[list[str]]:
    """Pairs of names under which different raters drew the same thing."""
    drawn: defaultdict[str, list[Annotation]] = defaultdict(list)
    for annotation in case.annotations:
        if annotation.mask and not annotation.pooled:
            drawn[annotation.structure].append(annotation)
    raters = {name: {annotation.rater for annotation in own} for name, own in drawn.items()}
    return [
        [first, second]
        for first, second in itertools.combinations(sorted(drawn), 2)
        if not raters[first] & raters[second]
        and any(
            2 * a.mask.overlap(b.mask) >= SAME_DICE * (a.mask.count + b.mask.count)
            for a, b in itertools.product(drawn[first], drawn[second])
        )
    ]


def _stray_labels(rows: Sequence[Row]) -> Iterator[Finding]:
    """Values of a label map that no second rater drew in any case."""
    drawn: defaultdict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.keys:
            drawn[row.structure.name].append(row)
    for name in sorted({row.structure.name for row in rows if not row.keys}):
        own = drawn[name]
        if len({row.rater for row in own}) == 1 and re.search(r"-[0-9a-f]+$", name):
            message = (
                f"{own[0].mask.path}: no other rater uses its value {own[0].structure.label or own[0].keys[0]} "
                f'({counted(len(own), "file")} in all). If it is a slip, correct it, or put drop = ["{name}"] in a '
                "--config and ingest again."
            )
            yield Finding(own[0].case, name, own[0].rater, "stray_label", {"cause": message})


def _names(rows: Sequence[Row], twins: dict[tuple[str, str], list[str]]) -> Iterator[Finding]:
    raters: defaultdict[str, set[str]] = defaultdict(set)
    names: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for row in rows:
        if row.keys:
            raters[row.structure.name].add(row.rater)
            names[row.case, row.rater].add(row.structure.name)
    together = {frozenset(own) for own in names.values()}
    evidence = {pair: f"their masks overlap in {counted(len(cases), 'case')}" for pair, cases in twins.items()}
    for first, second in itertools.combinations(sorted(raters), 2):
        if not raters[first] & raters[second] and _spelled_alike(first, second):
            evidence.setdefault((first, second), "they are spelled alike")
    groups = {name: frozenset({name}) for pair in evidence for name in pair}
    for first, second in evidence:
        # A rater who uses two names in one case knows two things.
        if all(len((groups[first] | groups[second]) & own) < 2 for own in together):
            group = groups[first] | groups[second]
            groups.update(dict.fromkeys(group, group))
    for group in sorted({group for group in groups.values() if len(group) > 1}, key=min):
        usual, *rare = sorted(group, key=lambda name: (-len(raters[name]), name))
        why = next(why for pair, why in evidence.items() if group.issuperset(pair))
        others = " and ".join(f"'{name}' ({listed(raters[name])})" for name in rare)
        line = " = ".join(json.dumps(side, ensure_ascii=False) for side in (usual, [usual, *rare]))
        message = (
            f"{others} may be what others ({listed(raters[usual])}) call '{usual}': {why}. "
            f"If so, put {line} under [structures] in a --config and ingest again."
        )
        who = set().union(*(raters[name] for name in rare))
        yield Finding(None, rare[0], min(who) if len(who) == 1 else None, "naming", {"cause": message})


def _spelled_alike(first: str, second: str) -> bool:
    if re.findall(r"\d+", first) != re.findall(r"\d+", second) or side_of(first) != side_of(second):
        return False
    first, second = (" ".join(sorted(plain(name).split())) for name in (first, second))
    matcher = difflib.SequenceMatcher(None, first, second)
    return matcher.quick_ratio() >= SAME_SPELLING and matcher.ratio() >= SAME_SPELLING
