"""Making the manifest's rows from the surveyed files and the structures that they hold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from curate.errors import UsageError
from curate.ingestion.config import Config
from curate.ingestion.groups import lists_by_key
from curate.ingestion.naming.contents import UNNAMED, Contents, FileStructure, name_counts
from curate.ingestion.survey import SurveyedFile
from curate.manifest.row import Row
from curate.model import Structure
from curate.text import counted, plain

type FileRow = tuple[SurveyedFile, Row]
"""A row, with the file that it was made from."""


class _Contribution(NamedTuple):
    """What one file adds to one annotation."""

    file: SurveyedFile
    held: FileStructure


def assemble(files: Sequence[SurveyedFile], contents: Contents, config: Config, notes: list[str]) -> Iterator[FileRow]:
    """Yield a row for each structure of each file. A file that `contents` lacks gets one row with its problem."""
    cases = lists_by_key((file.entry.case, file) for file in files)
    counts = name_counts(contents)
    spellings = {plain(name): name for name in counts}
    # Lone images are alike to the model and the export, whatever each is called.
    image_names = {tuple(image.name for image in file.case.images) for file in files if file.case.images}
    names_channels = len(image_names) == 1 or any(len(names) > 1 for names in image_names)
    commonest_name = max(counts, key=counts.__getitem__, default=UNNAMED)

    row_of = partial(_row, config, names_channels)

    duplicates: dict[str, str] = {}
    united: list[_Contribution] = []
    for case, case_files in cases.items():
        annotations = _annotations(case_files, contents, config)
        for parts in annotations:
            problem = _duplicate_problem(parts)
            if problem:
                duplicates[case] = problem
            elif (
                len({(part.held.origin, part.file.entry.part) for part in parts}) < len(parts)
                and not parts[0].held.instances
            ):
                united.append(parts[0])
            for file in dict.fromkeys(part.file for part in parts):
                yield file, row_of(file, [part.held for part in parts if part.file is file], problem)

        # A file that could not be read still needs a structure's name, and should not add a new one to the cohort.
        usual_name = min((parts[0].held.name for parts in annotations), default=commonest_name)
        for file in case_files:
            if file not in contents:
                name = spellings.get(plain(file.entry.structure), file.entry.structure) or usual_name
                yield file, row_of(file, [FileStructure(Structure(name), (), frozenset(), "")], file.problem)

    if duplicates and len(duplicates) == len(cases):
        raise UsageError(f"In every case, {next(iter(duplicates.values()))}")
    if united:
        notes.append(
            f"United the segments that share a name in {counted(len(united), 'annotation')}, such as "
            f"'{united[0].held.name}' in {united[0].file.entry.mask.path}."
        )


def _annotations(files: Sequence[SurveyedFile], contents: Contents, config: Config) -> list[list[_Contribution]]:
    """Return what a case's files contribute to each structure, rater, read and role."""
    groups: defaultdict[tuple[str, ...], list[_Contribution]] = defaultdict(list)
    for file in files:
        entry = file.entry
        for held in contents.get(file, ()):
            groups[held.name, config.renamed(entry.rater), entry.read, entry.role].append(_Contribution(file, held))
    # A file that lacks the structure adds nothing to one that has it. If all lack it, one row says that it is absent.
    return [
        [part for part in parts if part.held.segments or part.held.problem] or parts[:1] for parts in groups.values()
    ]


def _duplicate_problem(parts: Sequence[_Contribution]) -> str:
    """Return a message if two files give the same part of one annotation, or else an empty text."""
    first_files: dict[tuple[str, str], SurveyedFile] = {}
    for file, held in parts:
        first = first_files.setdefault((held.origin, file.entry.part), file)
        if first is not file:
            return (
                f"two files give '{held.name}' by rater {file.entry.rater}: {first.entry.mask.path} and "
                f"{file.entry.mask.path}. Tell them apart with {{case}}, {{rater}}, {{structure}}, {{read}} or "
                "{slice} in a pattern or with a table's columns, unite them with {part}, or drop one with --ignore."
            )
    return ""


def _row(config: Config, names_channels: bool, file: SurveyedFile, parts: Sequence[FileStructure], problem: str) -> Row:
    entry, case = file.entry, file.case
    image = case.drawn_on(entry.image)
    segments = [segment for part in parts for segment in part.segments]
    problems = (problem, *(part.problem for part in parts), *(segment.error for segment in segments))
    return Row(
        case=entry.case,
        structure=_united_structure([part.structure for part in parts]),
        rater=config.renamed(entry.rater),
        mask=entry.mask,
        keys=tuple(dict.fromkeys(segment.key for segment in segments)),
        read=entry.read,
        role=entry.role,
        mask_hash=file.content.hash,
        image=image.source if image else None,
        image_hash=image.hash if image else "",
        channels=case.channels if names_channels else (),
        shape=case.shape,
        spacing=case.spacing,
        unit=case.unit,
        instances=any(part.instances for part in parts),
        problem=next(filter(None, problems), ""),
        extra=entry.extra,
    )


_DESCRIPTIONS = (
    ("code", "modifier"),
    ("modifier",),
    ("region", "region_modifier"),
    ("region_modifier",),
    ("tracking_uid", "tracking_id"),
    ("tracking_id", "tracking_uid"),
    ("algorithm_type", "algorithm_name"),
    ("algorithm_name",),
)
"""If parts differ in the first field of a group, the whole group does not describe their union."""


def _united_structure(parts: Sequence[Structure]) -> Structure:
    """Return the first part, without what does not describe all: two kidneys together have no side."""
    united, unknown = parts[0], Structure("")
    for fields in _DESCRIPTIONS:
        if any(getattr(part, fields[0]) != getattr(parts[0], fields[0]) for part in parts):
            united = replace(united, **{name: getattr(unknown, name) for name in fields})
    return united
