"""From a folder to a manifest: find the files, open each once, and name what they hold."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from curate.errors import UsageError
from curate.findings import Finding, failure
from curate.formats import Source
from curate.ingestion.assembly import assemble
from curate.ingestion.config import Config
from curate.ingestion.discovery.entry import Entry, identity
from curate.ingestion.discovery.search import search
from curate.ingestion.naming.names import name_structures
from curate.ingestion.omissions import without_omissions
from curate.ingestion.options import IngestOptions
from curate.ingestion.raters import refuse_unplaceable, settle, with_options
from curate.ingestion.remarks import remarks
from curate.ingestion.survey import survey
from curate.manifest.schema import Manifest
from curate.tasks import Mapper
from curate.text import listed, plain

__all__ = ["IngestOptions", "Ingested", "ingest"]


@dataclass(frozen=True)
class Ingested:
    manifest: Manifest
    notes: list[str]
    """What was inferred, matched or left out."""
    unmatched: list[Path]
    """The files that are no part of the manifest."""
    problems: list[Finding]
    """`failed` costs its case; `refused` is a rater and `unreadable` a file that the manifest does not hold."""


def ingest(data: Path, options: IngestOptions, run: Mapper) -> Ingested:
    root = Path(data).resolve()
    if not root.is_dir():
        raise UsageError(f"{data}: it is not a folder. Give the folder that holds the masks; a list goes in --table.")
    config = Config.read(Path(options.config)) if options.config else Config()
    notes: list[str] = []
    found = search(root, options, config, run, notes)
    problems = list(found.problems)

    files = survey(_prepared(found.entries, options, config, notes), run)
    files = settle(refuse_unplaceable(files, problems), run, notes)
    pieces = name_structures([file for file in files if not file.problem], config, notes)
    assembled = without_omissions(list(assemble(files, pieces, config, notes)), found.lines, config, notes)
    notes += remarks(assembled, found.image_cases)

    def short(message: str) -> str:
        """Without the folder's own place, which says nothing and would tie the manifest to it."""
        return message.replace(f"{root}{os.sep}", "")

    rows = [replace(row, problem=short(row.problem)) if row.problem else row for _, row in assembled]
    if not any(row.role.votes for row in rows):
        raise UsageError(" ".join([f"No rater's mask is left in {root}.", *map(short, notes)]))
    manifest = Manifest(rows)
    failed = {(row.case, row.problem): row.rater for row in reversed(manifest.rows) if row.problem}
    problems += [failure(case, text, rater) for (case, text), rater in reversed(failed.items())]
    problems = [replace(finding, values={"cause": short(finding.message)}) for finding in problems]
    return Ingested(manifest, [short(note) for note in notes], found.unmatched, problems)


def _prepared(entries: Sequence[Entry], options: IngestOptions, config: Config, notes: list[str]) -> list[Entry]:
    """With their reading options, and all of a case on one image."""
    if unknown := set(map(plain, config.raters)) - {plain(entry.rater) for entry in entries}:
        raters = listed((entry.rater for entry in entries), 10)
        raise UsageError(f"{options.config}: there is no rater {listed(unknown)}. The raters are: {raters}.")
    images: defaultdict[str, list[Source]] = defaultdict(list)
    for entry in entries:
        images[entry.case] += [entry.image] if entry.image else []
    usual = {case: _commonest(own) for case, own in images.items()}
    given, prepared = {**config.everyone.reading, **options.reading()}, []
    for entry in entries:
        image = usual[entry.case]
        problem = entry.problem
        if image and entry.image and identity(entry.image) != identity(image):
            problem = problem or (
                f"{entry.mask.path}: it belongs to the image {entry.image.path}, but the case's other masks to "
                f"{image.path}. Give it a case of its own, or leave it out with --ignore."
            )
        entry = replace(entry, image=image, problem=problem)
        prepared.append(with_options(entry, {**given, **config.of(entry.rater).reading}))
    return prepared


def _commonest(sources: Sequence[Source]) -> Source | None:
    counts = Counter(map(identity, sources))
    return max(sources, key=lambda source: counts[identity(source)], default=None)
