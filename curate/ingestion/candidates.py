"""Finding and reading candidates' masks apart from all others, so that they sway no decision about those."""

from collections.abc import Sequence
from dataclasses import replace

from curate.errors import UsageError
from curate.ingestion.assembly import FileRow, assemble
from curate.ingestion.config import Config
from curate.ingestion.discovery.catalogue import DataFile
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.matching import Layout, best_match, check_patterns_used, match
from curate.ingestion.discovery.search import Inventory
from curate.ingestion.groups import sets_by_key
from curate.ingestion.naming.contents import UNNAMED
from curate.ingestion.naming.names import name_structures
from curate.ingestion.naming.selection import NamingRules
from curate.ingestion.settling import settle
from curate.ingestion.survey import SurveyedFile
from curate.manifest.row import Row
from curate.settled import Settled
from curate.tasks import Mapper
from curate.text import counted, listed


def without_candidates_files(inventory: Inventory, config: Config) -> tuple[Inventory, list[DataFile]]:
    """Return the inventory without the files that a pattern of candidates describes best, and those files."""
    catalogue = inventory.catalogue
    layout = Layout.of(config, catalogue.root)
    if not layout.candidates:
        return inventory, []
    # Whatever else lies beside the candidates' files, outside the data, is none of the user's cohort.
    outside = [pattern for pattern in layout.patterns if pattern.text.startswith("../")]
    is_only_outside = not inventory.lines and all(pattern in layout.candidates for pattern in outside)

    def belongs(name: str) -> bool:
        return not (is_only_outside and name.startswith("../"))

    own: list[DataFile] = []
    others: list[DataFile] = []
    for file in catalogue.files:
        found = best_match(file, layout.patterns) if file.may_be_mask else None
        if found and found.pattern in layout.candidates:
            own.append(file)
        elif belongs(file.name):
            others.append(file)
    unknown = [path for path in catalogue.others if belongs(catalogue.name(path))]
    return replace(inventory, catalogue=replace(catalogue, files=others, others=unknown)), own


def candidate_entries(
    inventory: Inventory, files: Sequence[DataFile], config: Config, notes: list[str], *, strict: bool
) -> list[Entry]:
    """Return the entries of the candidates' files. If `strict`, it is an error that their patterns fit none."""
    layout = Layout.of(config, inventory.catalogue.root)
    if not layout.candidates:
        return []
    # The other files are matched again, because they show how the cases are spelled.
    others = inventory.catalogue.without(layout.ignore)
    catalogue = replace(others, files=[*others.files, *files])
    matched = match(catalogue, layout, [])
    if strict:
        check_patterns_used(catalogue, Layout(candidates=layout.candidates), matched.used, notes)
    entries = (entry for entry in matched.entries if entry.role.is_candidate)
    return [entry.with_options(config.reading_of(entry.rater)) for entry in entries]


def of_rated_cases(entries: Sequence[Entry], others: Sequence[FileRow], notes: list[str]) -> list[Entry]:
    """Return the entries of the cases that have other masks too, each with the image of its case."""
    first_files = {row.case: file for file, row in reversed(others)}
    unrated = {entry.case for entry in entries} - first_files.keys()
    if entries and all(entry.case in unrated for entry in entries):
        raise UsageError(
            f"The candidates' masks are of the cases {listed(unrated, 3)}, but the raters' are of "
            f"{listed(first_files, 3)}. Place {{case}} in --candidates so that it takes the same names."
        )
    if unrated:
        notes.append(
            f"Left out the candidates' masks of {counted(len(unrated), 'case')} with no rater: {listed(unrated)}."
        )
    kept = []
    for entry in entries:
        if entry.case in first_files:
            rated = first_files[entry.case].entry
            kept.append(entry if entry.image else replace(entry, image=rated.image, channels=rated.channels))
    return kept


def candidate_rows(
    files: Sequence[SurveyedFile],
    others: Sequence[FileRow],
    rules: NamingRules,
    settled: Settled,
    run: Mapper,
    notes: list[str],
) -> list[FileRow]:
    """Return the rows of the candidates' files, whose values and names are read as those of the `others` were."""
    if not files:
        return []
    # What is decided about these files is not kept, and so never reaches a rater's.
    decisions = Settled(settled.to_record())
    files = settle(files, decisions, run, notes)
    usable = [file for file in (*dict.fromkeys(file for file, _ in others), *files) if not file.problem]
    contents = name_structures(usable, rules, decisions, [])
    rows = list(assemble(files, {file: contents[file] for file in files if file in contents}, rules.config, notes))

    structures = {row.structure.name for _, row in others}
    first_rows = {row.case: row for _, row in reversed(others)}
    names_of = sets_by_key((row.rater, row.structure.name) for _, row in rows if not row.problem)
    placed = []
    for file, row in rows:
        # If the raters' one structure has no name, a candidate's only one is the same, whatever it is called.
        if structures == {UNNAMED} and len(names_of[row.rater]) <= 1:
            row = replace(row, structure=replace(row.structure, name=UNNAMED))
        placed.append((file, _with_images_of(row, first_rows[row.case])))
    unknown = {row.structure.name for _, row in placed if not row.problem} - structures
    if unknown:
        notes.append(
            f"Only candidates have {listed(unknown)}, which cannot be scored. If the raters call it otherwise, match "
            "the names under [structures] in a --config."
        )
    return placed


def _with_images_of(row: Row, rated: Row) -> Row:
    """Return a candidate's row with the images and the grid that the raters' masks gave its case."""
    own = next((file for file in rated.image_files if row.image and file.source.files == row.image.files), None)
    image, image_hash = (own.source, own.hash) if own else (rated.image, rated.image_hash)
    row = replace(row, image=image, image_hash=image_hash, channels=rated.channels)
    return replace(row, shape=rated.shape, spacing=rated.spacing, unit=rated.unit)
