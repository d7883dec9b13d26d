"""Choosing among table, patterns and inference, and accounting for every file."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from curate.errors import CurateError
from curate.formats import stored_files
from curate.manifest.config import Config
from curate.manifest.finding.catalogue import Catalogue, list_files, needs_discovery
from curate.manifest.finding.entry import Entry
from curate.manifest.finding.matching import Layout, match
from curate.manifest.finding.patterns import FIELDS, Pattern
from curate.manifest.options import PATTERNS, IngestOptions
from curate.model import Finding
from curate.tasks import Mapper


class Omissions:
    def applied(self, rows, notes):
        return rows


@dataclass(frozen=True)
class Search:
    entries: list[Entry]
    image_cases: list[str]
    omissions: Omissions
    unmatched: list[Path]
    problems: list[Finding]


def search(root: Path, options: IngestOptions, config: Config, run: Mapper, notes: list[str]) -> Search:
    masks, images, references, ignore = (
        [
            Pattern.parse(text, root, ("case", "slice") if kind == "images" else FIELDS)
            for text in options.patterns(kind) or config.patterns.get(kind, ())
        ]
        for kind in PATTERNS
    )
    layout = Layout(masks, images, references)
    outside = {os.path.normpath(root / pattern.folder) for pattern in layout.patterns if pattern.text.startswith("../")}
    files = list_files(root, [root, *map(Path, sorted(outside))], ignore, notes)
    catalogue = Catalogue(root)
    opened = not masks or any(needs_discovery(pattern.suffix) for pattern in layout.patterns)
    catalogue.add(files, run if opened else None)
    entries, case_images = match(catalogue, layout, notes)
    return Search(entries, case_images.cases, Omissions(), [], [])
