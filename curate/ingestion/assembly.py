"""From surveyed files and their named pieces to rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from curate.errors import UsageError
from curate.ingestion.config import Config
from curate.ingestion.naming.pieces import UNNAMED, Piece
from curate.ingestion.survey import Surveyed
from curate.manifest.row import Row
from curate.model import Structure
from curate.text import counted, plain

Part = tuple[Surveyed, Piece]


def assemble(
    files: Sequence[Surveyed], pieces: Mapping[Surveyed, Sequence[Piece]], config: Config, notes: list[str]
) -> Iterator[tuple[Surveyed, Row]]:
    """Each row with its file. A file that is not in `pieces` has a problem, and gets one row to say so."""
    cases: defaultdict[str, list[Surveyed]] = defaultdict(list)
    for file in files:
        cases[file.entry.case].append(file)
    counts = Counter(piece.structure.name for own in pieces.values() for piece in own)
    spelled = {plain(name): name for name in counts}
    clashes: dict[str, str] = {}
    united: list[Part] = []
    for case, own in cases.items():
        annotations: defaultdict[tuple[str, ...], list[Part]] = defaultdict(list)
        for file in own:
            for piece in pieces.get(file, ()):
                annotations[
                    piece.structure.name, config.renamed(file.entry.rater), file.entry.read, file.entry.role
                ].append((file, piece))
        for parts in annotations.values():
            parts = [part for part in parts if part[1].segments or part[1].doubt] or parts[:1]
            if clash := _clash(parts):
                clashes[case] = clash
            elif len({piece.origin for _, piece in parts}) < len(parts):
                united.append(parts[0])
            for file in dict.fromkeys(file for file, _ in parts):
                yield file, _row(file, config, [piece for owner, piece in parts if owner is file], clash)
        for file in own:
            if file not in pieces:
                usual = min(annotations, default=None) or (*(name for name, _ in counts.most_common(1)), UNNAMED)
                name = spelled.get(plain(file.entry.structure), file.entry.structure) or usual[0]
                yield file, _row(file, config, [Piece(Structure(name), (), frozenset(), "")], file.problem)
    if clashes and len(clashes) == len(cases):
        raise UsageError(f"In every case, {next(iter(clashes.values()))}")
    if united:
        file, piece = united[0]
        notes.append(
            f"United the segments that share a name in {counted(len(united), 'annotation')}, such as "
            f"'{piece.structure.name}' in {file.entry.mask.path}."
        )


def _clash(parts: Sequence[Part]) -> str:
    owners: dict[str, Surveyed] = {}
    for file, piece in parts:
        if (other := owners.setdefault(piece.origin, file)) is not file:
            return (
                f"two files give '{piece.structure.name}' by rater {file.entry.rater}: {other.entry.mask.path} and "
                f"{file.entry.mask.path}. Tell them apart with {{case}}, {{rater}}, {{structure}}, {{read}} or "
                "{slice} in a pattern or with a table's columns, or leave one out with --ignore."
            )
    return ""


def _row(file: Surveyed, config: Config, pieces: Sequence[Piece], problem: str) -> Row:
    entry, case = file.entry, file.case
    segments = [segment for piece in pieces for segment in piece.segments]
    faults = (problem, *(piece.doubt for piece in pieces), *(segment.get("error", "") for segment in segments))
    structure = pieces[0].structure
    if len({(piece.structure.code, piece.structure.modifier) for piece in pieces}) > 1:
        same_code = len({piece.structure.code for piece in pieces}) == 1
        structure = replace(structure, code=structure.code if same_code else None, modifier=None)
    return Row(
        case=entry.case,
        structure=structure,
        rater=config.renamed(entry.rater),
        mask=entry.mask,
        keys=tuple(dict.fromkeys(segment["key"] for segment in segments)),
        read=entry.read,
        role=entry.role,
        mask_hash=file.file.get("hash", ""),
        image=entry.image,
        image_hash=case.get("hash", ""),
        shape=tuple(case["shape"]) if "shape" in case else None,
        spacing=tuple(case["spacing"]) if "spacing" in case else None,
        unit=case.get("unit"),
        problem=next(filter(None, faults), ""),
        extra=entry.extra,
    )
