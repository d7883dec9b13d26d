"""From a folder to a manifest: find the files, open each once, and name what they hold."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from curate.errors import UsageError
from curate.findings import Finding, failure
from curate.ingestion.assembly import assemble
from curate.ingestion.channels import with_case_images
from curate.ingestion.config import LAYOUT_SETTINGS, Config
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.matching import Layout
from curate.ingestion.discovery.patterns import ANY_DICOM
from curate.ingestion.discovery.search import Inventory, search, take_inventory, unused_files
from curate.ingestion.inference.layout import infer
from curate.ingestion.naming.contents import Contents
from curate.ingestion.naming.names import name_structures
from curate.ingestion.omissions import without_omissions
from curate.ingestion.options import PATTERNS, IngestOptions
from curate.ingestion.raters import refuse_unplaceable, settle, with_options
from curate.ingestion.remarks import remarks
from curate.ingestion.survey import SurveyedFile, survey
from curate.manifest.schema import Manifest
from curate.settled import Settled
from curate.tasks import Mapper
from curate.text import counted, listed, plain

__all__ = ["IngestOptions", "Ingested", "ingest"]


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
    data: Path, options: IngestOptions, run: Mapper, settled: Settled | None = None, earlier: Collection[str] = ()
) -> Ingested:
    """Find the masks and images under `data`, and describe them in a manifest.

    Files are read by what is `settled`, and new decisions are added to it. `earlier` are the hashes of the masks in a
    manifest that kept no decisions. They are made again from those files alone, before newcomers can sway them.
    """
    settled = settled or Settled()
    root = Path(data).resolve()
    if not root.is_dir():
        raise UsageError(f"{data}: it is not a folder. Give the folder that holds the masks; a list goes in --table.")
    given = _given_config(options)
    notes: list[str] = []
    config = _with_plan(given, options)
    follows_plan = config is not given
    inventory = take_inventory(root, config, Path(options.table) if options.table else None, run, notes)
    is_inferred = not inventory.lists_masks and not config.patterns["masks"]
    if is_inferred:
        config = _inferred(inventory, config, run, notes)
    found = search(inventory, config, notes, strict=not follows_plan)
    if follows_plan and not given.patterns["masks"]:
        if not found.entries:
            return ingest(data, replace(options, plan=None), run, settled, earlier)
        notes.append("Found the files by the patterns of an earlier run. Pass --decide-anew to infer them again.")
    _check_raters_exist(given, {*found.roles, *(entry.rater for entry in found.entries)}, options)
    problems = list(found.problems)

    files = survey([_with_reading_options(entry, config) for entry in with_case_images(found.entries)], run)
    known = [file for file in files if file.content.hash in earlier]
    if 0 < len(known) < len(files):
        with suppress(UsageError):
            _interpreted(known, config, settled, run, [], [])
    files, pieces = _interpreted(files, config, settled, run, problems, notes)
    assembled = without_omissions(list(assemble(files, pieces, config, notes)), inventory.lines, config, notes)
    notes += remarks(assembled, found.image_cases)

    def shortened(message: str) -> str:
        """Return the message without the data folder's own place, which would tie the manifest to it."""
        return message.replace(f"{root}{os.sep}", "")

    rows = [replace(row, problem=shortened(row.problem)) if row.problem else row for _, row in assembled]
    if not any(row.role.votes for row in rows):
        raise UsageError(" ".join([f"No rater's mask is left in {root}.", *map(shortened, notes)]))
    manifest = Manifest(rows)
    problems += _failures(manifest)
    own_files = {Path(path).resolve() for path in (options.table, options.config) if path}
    return Ingested(
        manifest=manifest,
        notes=[shortened(note) for note in notes],
        unmatched=unused_files(inventory.catalogue, found.entries, own_files),
        problems=[replace(finding, values={"cause": shortened(finding.message)}) for finding in problems],
        plan=config.with_roles(found.roles).to_toml(),
    )


def _interpreted(
    files: Sequence[SurveyedFile],
    config: Config,
    settled: Settled,
    run: Mapper,
    problems: list[Finding],
    notes: list[str],
) -> tuple[list[SurveyedFile], Contents]:
    """Make the decisions that take the whole cohort. Return the files as they are to be read, and what each holds."""
    files = settle(refuse_unplaceable(files, settled, problems), settled, run, notes)
    return files, name_structures([file for file in files if not file.problem], config, notes, settled)


def _given_config(options: IngestOptions) -> Config:
    """Return the user's config file, with the options in place of its top-level settings."""
    config = Config.read(Path(options.config)) if options.config else Config()
    patterns = {kind: options.patterns(kind) for kind in PATTERNS if options.patterns(kind)}
    return config.changed(**patterns, **options.reading())


def _with_plan(given: Config, options: IngestOptions) -> Config:
    """Return the config completed by an earlier plan; or `given` itself, if the user now describes the masks anew."""
    if options.plan is None:
        return given
    plan = Config.parse(options.plan, "The kept plan")
    if not plan.patterns["masks"] or given.patterns["masks"] not in ([], plan.patterns["masks"]):
        return given
    kept = {key: plan.settings[key] for key in LAYOUT_SETTINGS if key in plan.settings and key not in given.settings}
    kept["ignore"] = list(dict.fromkeys([*plan.patterns["ignore"], *given.patterns["ignore"]]))
    roles = {rater: section.role for rater, section in plan.raters.items() if section.role}
    return given.changed(**kept).with_roles(roles)


def _inferred(inventory: Inventory, config: Config, run: Mapper, notes: list[str]) -> Config:
    """Return the config with the patterns that the folder suggests."""
    catalogue = inventory.catalogue
    layout = infer(catalogue, Layout.of(config, catalogue.root), run)
    if list(layout.masks) != [ANY_DICOM]:
        notes.append(f"Inferred the patterns: {layout}")
    else:
        notes.append("Found the masks by their format's own layout, without patterns.")
    if left := sorted(set(catalogue.files) - set(catalogue.without(layout.ignore).files), key=lambda file: file.name):
        notes.append(
            f"Left out {counted(len(left), 'file')} such as {left[0].name}, which seem to be other images, or fused or "
            "predicted masks."
        )
    return config.changed(**{kind: [pattern.text for pattern in getattr(layout, kind)] for kind in PATTERNS})


def _check_raters_exist(given: Config, raters: Collection[str], options: IngestOptions) -> None:
    """Stop at a section for a rater whom no file has, since its settings were meant for somebody."""
    if unknown := set(map(plain, given.raters)) - set(map(plain, raters)):
        raise UsageError(
            f"{options.config}: there is no rater {listed(unknown)}. The raters are: {listed(raters, 10)}."
        )


def _with_reading_options(entry: Entry, config: Config) -> Entry:
    return with_options(entry, {**config.everyone.reading, **config.of(entry.rater).reading})


def _failures(manifest: Manifest) -> list[Finding]:
    """Return a finding for each distinct problem of each case, in the name of the first rater who has it."""
    first_rater = {(row.case, row.problem): row.rater for row in reversed(manifest.rows) if row.problem}
    return [failure(case, problem, rater) for (case, problem), rater in reversed(first_rater.items())]
