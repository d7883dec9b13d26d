"""Fusing a cohort into an output folder."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from curate import __version__
from curate.auditing.tables import TABLES
from curate.errors import InputError, UsageError
from curate.execution.options import ExecutionOptions
from curate.execution.store import RUN
from curate.exporting.labels import Labels
from curate.exporting.masks import NNUNET, Piece, Style, write_masks
from curate.exporting.names import file_names
from curate.findings import Finding
from curate.formats import format_named
from curate.fusion.engine import Engine
from curate.fusion.method import DEFAULT, Arrays, method_named
from curate.manifest.loading import load_case
from curate.manifest.parquet import write_columns
from curate.manifest.row import CaseRows, Row
from curate.manifest.schema import Manifest
from curate.model import Case, Consensus, Role
from curate.results import fingerprints, written
from curate.results.job import Job, Step, Work, open_job
from curate.results.models import MODEL, fitted_model
from curate.results.numbering import lasting_labels
from curate.results.outcome import Outcome, failures
from curate.results.provenance import cohort_key, record_run
from curate.screening.screen import protect, screen
from curate.votes.rules import Rules
from curate.workflows.cohorts import ManifestSource, raters_cases_of

CONSENSUS = "consensus.parquet"
FINDINGS = "findings.parquet"


@dataclass(frozen=True)
class FuseOptions:
    method: str = DEFAULT
    parameters: Mapping[str, Any] = field(default_factory=dict)
    model: Path | None = None
    probabilities: bool = False
    keep_faulty: bool = False
    rules: Rules = field(default_factory=Rules)
    style: Style = field(default_factory=Style)
    seed: int = 0

    def __post_init__(self) -> None:
        if self.model and not method_named(self.method).learns:
            raise UsageError(f"The method {self.method} has no model. Leave out --model, or --method.")
        method_named(self.method, self.parameters)
        if self.style.format == NNUNET:
            raise UsageError(f"A training set takes two steps. Leave out --format, then `curate export` {CONSENSUS}.")
        if self.style.format:
            format_named(self.style.format, "write")

    @property
    def protects(self) -> bool:
        """The other methods stay as their authors defined them."""
        return self.method == DEFAULT and not self.keep_faulty


def fuse(manifest: ManifestSource, output: Path, options: FuseOptions, execution: ExecutionOptions) -> Outcome:
    """Write each case's consensus into the folder `output`, and list them in its consensus.parquet."""
    cases = raters_cases_of(manifest)
    with open_job(output, execution, cases) as job:
        return fuse_into(job, cases, options)


def fuse_into(job: Job, cases: Sequence[CaseRows], options: FuseOptions) -> Outcome:
    job.store.claim([CONSENSUS, FINDINGS, RUN])
    rows = [row for case in cases for row in case.rows]
    options.style.check_priority(row.structure.name for row in rows)
    method = method_named(options.method, options.parameters)
    engine = Engine(method, options.rules, _roster(rows) if method.fills_in else {}, options.seed)
    recipe = (__version__, options.method, method.version, engine, options.protects)
    saved = options.model
    if saved and not saved.exists() and saved.resolve() == job.store.folder / MODEL:
        saved = None  # The first run fits it, so that a scheduled command can be the same every time.
    model = fitted_model(job, cases, engine, partial(_load, options), options.method, saved, recipe)

    labels, names = lasting_labels(job.store, "masks", cases), file_names(case.name for case in cases)
    task = partial(_fuse_case, engine, model, options, labels)
    settings = (recipe, fingerprints.of_model(model), options.style, options.probabilities)
    works = []
    for case in cases:
        name, values = names[case.name], labels.affecting(case.rows, options.style.gathers(case.rows))
        works.append(Work(case, partial(task, name), (settings, name, values)))
    step = job.step("masks", works, "Fusing", index="consensus")
    stale = job.store.withdraw("masks", keep=step.files)

    findings = [Finding(**found) for _, value in step.values() for found in value["findings"]]
    section = {
        "method": options.method,
        "method_version": method.version,
        "parameters": asdict(method) | asdict(options.rules) | {"keep_faulty": not options.protects},
        "seed": options.seed,
        "model": fingerprints.of_model(model) if model else None,
        "failed": step.failed,
    }
    notes = [*_notes(step, findings), *stale]
    if not _audit_is_current(job, cases, section):
        notes += job.store.set_aside("audit")
        job.store.withdraw("audit")
        _write_findings(job, [*failures(step.failed), *findings])
    with job.store.writing("consensus") as stage:
        Manifest(list(_consensus_rows(step, cases, options.method))).write(stage / CONSENSUS, home=job.store.folder)
    record_run(job.store, cases, "fuse", section)

    if options.model and not saved:
        notes.append(f"There was no {options.model} yet, so it was fitted on these cases.")
    if step.replaced and model and not options.model:
        notes.append(
            f"Earlier cases fused again: {step.replaced}. To keep issued masks as they are when cases are added, "
            f"pass --model {job.store.folder / MODEL}."
        )
    return Outcome(job.store.folder, len(cases), step.computed, failures(step.failed), tuple(notes))


def _screened(options: FuseOptions, rows: CaseRows) -> tuple[Case, list[Finding]]:
    case = load_case(rows)
    if not case.annotations:
        raise InputError(f"case {case.name}: no rater annotated it. Check the patterns or the table.")
    findings = screen(case, options.rules) if options.protects else []
    return protect(case, findings), findings


def _load(options: FuseOptions, rows: CaseRows) -> Case:
    return _screened(options, rows)[0]


def _fuse_case(
    engine: Engine, model: Arrays, options: FuseOptions, labels: Labels, name: str, rows: CaseRows, stage: Path
) -> dict[str, Any]:
    case, findings = _screened(options, rows)
    fused = engine.fuse(case, model)
    pieces = [_piece(case, row, fused[row.structure.name]) for row in _templates(rows) if row.structure.name in fused]
    style = options.style
    if style.format and not style.priority and "overlap" not in format_named(style.format).can:
        # Segments that were free to overlap get a file each, so that no case can fail for it.
        free = any("overlap" in format_named(piece.row.mask.format).can for piece in pieces)
        style = replace(style, split=style.split or free)
    masks = write_masks(pieces, case.grid, stage / "masks" / name, style, labels)

    maps = {}
    for piece in pieces if options.probabilities else ():
        structure = piece.row.structure.name
        soft = replace(piece, fraction=fused[structure].probability())
        folder = stage / "probabilities" / name
        (row,) = write_masks([soft], case.grid, folder, Style(_soft_format(piece.row, style)), labels)
        maps[structure] = row.mask.path.relative_to(stage).as_posix()

    def details(structure: str) -> dict[str, Any]:
        consensus = fused[structure]
        return {
            "voxels": consensus.mask.count,
            "raters": sorted(consensus.weights),
            "weights": [float(weight) for _, weight in sorted(consensus.weights.items())],
            "filled_in": sorted(rater for rater, slices in consensus.filled.items() if len(slices)),
            "notes": " ".join(consensus.notes) or None,
            **({"probability_path": maps[structure]} if maps else {}),
        }

    return {
        "rows": [(written.to_record(row, stage), details(row.structure.name)) for row in masks],
        "findings": [finding.to_record() for finding in findings],
        "image": case.image is not None,
    }


def _templates(rows: CaseRows) -> list[Row]:
    """For each structure, the row whose file lends its conventions: in the commonest format, and the fullest file."""
    voters = [row for row in rows.rows if row.role.votes]
    formats, sizes = Counter(row.mask.format for row in voters), Counter(row.mask.files[0] for row in voters)
    # Ties go by name, which puts SEG before RTSTRUCT, whose contours other programs may fill differently.
    ranked = sorted(voters, key=lambda row: (-formats[row.mask.format], row.mask.format, -sizes[row.mask.files[0]]))
    return sorted({row.structure.name: row for row in reversed(ranked)}.values(), key=lambda row: row.structure.name)


def _piece(case: Case, template: Row, consensus: Consensus) -> Piece:
    annotated_slices = np.logical_or.reduce([vote.coverage(case.grid) for vote in case.of(template.structure.name)])
    row = replace(template, rater="consensus", read="1", role=Role.CONSENSUS)
    return Piece(row, consensus.mask, None if annotated_slices.all() else annotated_slices)


def _soft_format(row: Row, style: Style) -> str:
    chosen = format_named(style.format or row.mask.format)
    return chosen.name if "fraction" in chosen.can else "dicom-seg" if chosen.name == "rtstruct" else "nifti"


def _roster(rows: Sequence[Row]) -> dict[str, list[str]]:
    roster: dict[str, list[str]] = {}
    for structure, rater in sorted({(row.structure.name, row.rater) for row in rows if row.role == Role.RATER}):
        roster.setdefault(structure, []).append(rater)
    return roster


def _consensus_rows(step: Step, cases: Sequence[CaseRows], method: str) -> Iterator[Row]:
    by_name = {case.name: case for case in cases}
    for name, value in step.values():
        first, *others = by_name[name].rows
        # Users' columns that describe the case, such as a split or a site, carry over.
        shared = {key: cell for key, cell in first.extra.items() if all(row.extra.get(key) == cell for row in others)}
        for record, details in value["rows"]:
            yield written.from_record(record, by_name[name], step.store.folder, shared | {"method": method} | details)


def _audit_is_current(job: Job, cases: Sequence[CaseRows], section: Mapping[str, Any]) -> bool:
    """Whether the folder's audit, with its fuller findings, is of this cohort and pictures no other consensus."""
    cohort = cohort_key(cases)
    audited, fused = (job.store.recall("run", command, cohort) for command in ("audit", "fuse"))
    same = fingerprints.fingerprint(fused or section) == fingerprints.fingerprint(section)
    return bool(audited and same and audited["failed"] == section["failed"] and (job.store.folder / FINDINGS).exists())


def _write_findings(job: Job, findings: Sequence[Finding]) -> None:
    job.store.remember("run", "audit", "", None)
    with job.store.writing("audit") as stage:
        columns = {name: [getattr(finding, name) for finding in findings] for name in TABLES["findings"]}
        write_columns(columns, {"left_out": bool}, stage / FINDINGS)


def _notes(step: Step, findings: Sequence[Finding]) -> Iterator[str]:
    if left_out := Counter(finding.kind for finding in findings if finding.left_out):
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(left_out.items()))
        yield f"Some masks were left out of the consensus ({kinds}); {FINDINGS} says which and why."
    if blind := sum(not value["image"] for _, value in step.values()):
        yield f"{blind} of {len(step.done)} cases have no image, and were fused from their masks alone."
