"""From a folder to a manifest: find the files, open each once, and name what they hold."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from curate.errors import UsageError
from curate.findings import Finding, failure
from curate.ingestion.assembly import assemble
from curate.ingestion.candidates import candidate_rows, of_rated_cases
from curate.ingestion.channels import with_case_images
from curate.ingestion.discovery.search import unused_files
from curate.ingestion.explaining import overview
from curate.ingestion.naming.contents import Contents
from curate.ingestion.naming.instances import keep_as_classes
from curate.ingestion.naming.label_tables import with_label_names
from curate.ingestion.naming.names import name_structures
from curate.ingestion.naming.selection import NamingRules
from curate.ingestion.omissions import with_absences, without_omissions
from curate.ingestion.options import IngestOptions
from curate.ingestion.planning import keep_plan, left_out_of, make_plan, with_all_raters
from curate.ingestion.remarks import remarks
from curate.ingestion.settling import refuse_unplaceable, settle, with_earlier_names
from curate.ingestion.survey import SurveyedFile, survey
from curate.manifest.patients import held_out, image_patients, patients
from curate.manifest.row import Row
from curate.manifest.schema import Manifest
from curate.manifest.splits import Split, split_named
from curate.settled import Settled
from curate.tasks import Mapper
from curate.text import counted, listed, plain


@dataclass(frozen=True)
class Ingested:
    """A manifest, and all that users should know about how it came about."""

    manifest: Manifest
    notes: list[str]
    """What was inferred, matched or left out."""
    unmatched: list[Path]
    """The files that are no part of the manifest."""
    problems: list[Finding]
    """`failed` costs its case; `refused` is a rater and `unreadable` a file that the manifest does not hold."""
    plan: str
    """The text of a config file that reads the folder in the same way without any guess."""


def ingest(
    data: Path, options: IngestOptions, run: Mapper, settled: Settled | None = None, earlier: Sequence[Row] = ()
) -> Ingested:
    """Find the masks and images under `data`, and describe them in a manifest.

    Files are read by what is `settled`, and new decisions are added to it. `earlier` are the rows of the manifest that
    this one replaces. If that kept no decisions, they are made again from its files alone, before newcomers sway them.
    """
    settled = settled or Settled()
    undecided = set() if settled.to_record() else {row.mask_hash for row in earlier}
    if undecided and not any(row.instances for row in earlier):
        keep_as_classes(settled)
    root = Path(data).resolve()
    if not root.is_dir():
        raise UsageError(f"{data}: it is not a folder. Give the folder that holds the masks; a list goes in --table.")
    notes: list[str] = []
    plan = make_plan(root, options, settled, run, notes)
    inventory, found = plan.inventory, plan.found
    problems = [*inventory.problems, *found.problems]

    entries = [entry for entry in found.entries if not entry.role.is_candidate]
    files = with_all_raters(plan, survey(with_case_images(entries), run), options, notes)
    # A table or a config may make candidates too, even of the segments of a file.
    candidates = [entry for entry in (*found.entries, *(file.entry for file in files)) if entry.role.is_candidate]
    files = [file for file in files if not file.entry.role.is_candidate]
    files, earlier_cases = with_earlier_names(files, earlier if plan.names_as_before else (), plan.config, settled)
    config = with_label_names(plan.config, inventory.catalogue, files, notes)
    rules = NamingRules(config, plan.config)
    known = [file for file in files if file.content.hash in undecided]
    if 0 < len(known) < len(files):
        with suppress(UsageError):
            _interpreted(known, rules, settled, run, [], [])
    files, contents = _interpreted(files, rules, settled, run, problems, notes)
    assembled = list(assemble(files, contents, config, notes))
    candidates = [replace(one, case=earlier_cases.get(one.case, one.case)) for one in (*candidates, *plan.candidates)]
    scored = survey(with_case_images(of_rated_cases(candidates, assembled, notes)), run)
    assembled += candidate_rows(scored, assembled, rules, settled, run, notes)
    notes += rules.notes()
    assembled = without_omissions(assembled, inventory.lines, config, notes)
    image_cases = [earlier_cases.get(case, case) for case in found.image_cases]
    notes += remarks([(file, row) for file, row in assembled if not row.role.is_candidate], image_cases)

    def shortened(message: str) -> str:
        """Return the message without the data folder's own place, which would tie the manifest to it."""
        return message.replace(f"{root}{os.sep}", "")

    rows = [replace(row, problem=shortened(row.problem)) if row.problem else row for _, row in assembled]
    if not any(row.role.votes for row in rows):
        raise UsageError(" ".join([f"No rater's mask is left in {root}.", *map(shortened, notes)]))
    rows = [_with_split_named(row, config.splits) for row in rows]
    manifest = Manifest(with_absences(rows, inventory.lines, config, settled, notes))
    if options.hold_out is not None:
        manifest = _with_held_out(manifest, options.hold_out, options.seed, settled, notes)
    used = [replace(file.entry, rater=row.rater, channels=row.channels) for file, row in assembled]
    table = overview(used, {row.structure.name for row in rows if row.role.votes}, left_out_of(plan))
    notes.append(f"The folder was read as:\n{table}")
    problems += _failures(manifest)
    own_files = {Path(path).resolve() for path in (options.table, options.config) if path}
    return Ingested(
        manifest=manifest,
        notes=[shortened(note) for note in notes],
        unmatched=unused_files(inventory.catalogue, found.entries, own_files),
        problems=[replace(finding, values={"cause": shortened(finding.message)}) for finding in problems],
        plan=keep_plan(plan, settled),
    )


def _with_split_named(row: Row, splits: Mapping[str, Split]) -> Row:
    split = splits.get(plain(str(row.extra["split"]))) if "split" in row.extra else None
    return replace(row, extra={**row.extra, "split": str(split)}) if split else row


def _interpreted(
    files: Sequence[SurveyedFile],
    rules: NamingRules,
    settled: Settled,
    run: Mapper,
    problems: list[Finding],
    notes: list[str],
) -> tuple[list[SurveyedFile], Contents]:
    """Make the decisions that take the whole cohort. Return the files as they are to be read, and what each holds."""
    files = settle(refuse_unplaceable(files, settled, problems), settled, run, notes)
    return files, name_structures([file for file in files if not file.problem], rules, settled, notes)


def _failures(manifest: Manifest) -> list[Finding]:
    """Return a finding for each distinct problem of each case, in the name of the first rater who has it.

    A candidate's problem costs only that file.
    """
    rows = [row for row in manifest.rows if row.problem]
    first_rater = {(row.case, row.problem): row.rater for row in reversed(rows) if not row.role.is_candidate}
    findings = [failure(case, problem, rater) for (case, problem), rater in reversed(first_rater.items())]
    causes = (f"case {row.case}, {row.role} {row.rater}: {row.problem}" for row in rows if row.role.is_candidate)
    return findings + [failure(None, cause, kind="unreadable") for cause in dict.fromkeys(causes)]


def _with_held_out(manifest: Manifest, share: float, seed: int, settled: Settled, notes: list[str]) -> Manifest:
    """Return the manifest with `test` in the `split` column for this share of the training cases' patients.

    A patient stays on the side to which they were first dealt, whoever joins the cohort later.
    """
    cases = [case for case in manifest.cases() if split_named(str(case.columns.get("split", "train"))) is Split.TRAIN]
    patient_of = patients(cases, image_patients(cases))
    drawn = held_out(patient_of, share, seed)
    topic = f"held out {share} {seed}"
    earlier = {patient_of[case]: is_test for case, is_test in settled.topic(topic).items() if case in patient_of}
    splits = {}
    for case, patient in patient_of.items():
        is_test = settled.decide(topic, case, earlier.get(patient, case in drawn))
        splits[case] = str(Split.TEST if is_test else Split.TRAIN)
    test_cases = [case for case, split in splits.items() if split == Split.TEST]
    notes.append(f"Held out {counted(len(test_cases), 'case')} for testing: {listed(test_cases)}.")
    return Manifest(
        [
            replace(row, extra={**row.extra, "split": splits[row.case]}) if row.case in splits else row
            for row in manifest.rows
        ]
    )
