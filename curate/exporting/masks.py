"""Writing one rater's masks of a case, or its consensus: which share a file, on which grid, with which values."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from curate.alignment import Alignment, align
from curate.errors import ExportError, GeometryError, UsageError
from curate.exporting.labels import Labels
from curate.formats import Format, Segment, Segmentation, Source, format_named, read_image, source_hash
from curate.grid import Array, Grid
from curate.manifest.row import Row
from curate.mask import Mask, Patch

NNUNET = "nnunet"
"""Users give it as a format, though it is a layout of a whole cohort."""


@dataclass(frozen=True)
class Style:
    """The user's choices."""

    format: str | None = None
    """None is each mask's source format."""
    split: bool = False
    """One file for each structure."""
    priority: tuple[str, ...] = ()
    """One label map, in which earlier structures cover later ones and those not listed."""

    def __post_init__(self) -> None:
        if self.split and self.priority:
            raise UsageError("--split writes a file for each structure, and --priority one for all. Choose one.")

    def gathers(self, rows: Iterable[Row]) -> bool:
        """Whether structures from separate files may come to share one."""
        targets = (format_named(self.format or row.mask.format) for row in rows)
        return bool(self.priority) or any("overlap" in target.can for target in targets)

    def check_priority(self, structures: Iterable[str]) -> None:
        known = {name.casefold(): name for name in structures}
        for name in self.priority:
            if name.casefold() not in known:
                raise UsageError(
                    f"--priority names '{name}', but the structures are: {', '.join(sorted(known.values()))}."
                )


@dataclass(frozen=True, eq=False)
class Piece:
    """A mask to write, and the row whose names and conventions it takes."""

    row: Row
    mask: Mask
    annotated_slices: Array | None = None
    fraction: Patch | None = None


def write_masks(pieces: Sequence[Piece], grid: Grid, folder: Path, style: Style, labels: Labels) -> list[Row]:
    """Write the pieces, which lie on `grid`, and return their rows."""
    if style.priority:
        flat = flattened({piece.row.structure.name: piece.mask for piece in pieces}, style.priority)
        pieces = [replace(piece, mask=flat[piece.row.structure.name]) for piece in pieces]
    taken = {stem.casefold() for stem in labels.stems.values()}
    shared = (name for name in (f"labels-{n}".removesuffix("-1") for n in itertools.count(1)) if name not in taken)
    rows = []
    for group in _files(pieces, style):
        stem = next(shared) if len(group) > 1 else labels.stems[group[0].row.structure.name]
        rows += _write_file(group, grid, folder / stem, _format(group[0], style), labels)
    return rows


def flattened(masks: dict[str, Mask], priority: Sequence[str]) -> dict[str, Mask]:
    """Each mask without what a structure of higher priority covers. Unlisted structures may still overlap."""
    result, ahead = dict(masks), list[str]()
    for winner in (name for wanted in priority for name in masks if name.casefold() == wanted.casefold()):
        ahead.append(winner)
        result |= {name: mask - masks[winner] for name, mask in result.items() if name not in ahead}
    for name in (name for name, mask in masks.items() if mask.count and not result[name].count):
        raise ExportError(f"--priority would erase {name}, since other structures cover all of it. List it first.")
    return result


def _format(piece: Piece, style: Style) -> Format:
    return format_named(style.format or piece.row.mask.format, "write")


def _files(pieces: Sequence[Piece], style: Style) -> list[list[Piece]]:
    """Structures share a file where the format can always hold them, or where they shared one before."""
    groups: dict[object, list[Piece]] = {}
    for piece in pieces:
        target = _format(piece, style)
        if style.split or (piece.fraction is not None and "overlap" not in target.can):
            key: object = piece
        else:
            key = target if style.priority or "overlap" in target.can else piece.row.mask.files
        groups.setdefault(key, []).append(piece)
    return list(groups.values())


def _write_file(pieces: Sequence[Piece], grid: Grid, stem: Path, target: Format, labels: Labels) -> list[Row]:
    first = pieces[0].row
    like = first.mask if first.mask.format == target.name else None
    onto, stored = _destination(grid, target, like, first)
    if onto.axes[0] != 0 and any(piece.annotated_slices is not None for piece in pieces):
        # The manifest can only name whole slices of a file as not annotated.
        onto, stored = align(grid, grid), grid
    structures = [replace(p.row.structure, label=label) for p, label in zip(pieces, _values(pieces, like, labels))]
    segments = [
        Segment(structure, onto.mask(piece.mask), fraction=piece.fraction and onto.patch(piece.fraction))
        for structure, piece in zip(structures, pieces)
    ]
    stem.parent.mkdir(parents=True, exist_ok=True)
    try:
        written = target.adapter.write(Segmentation(stored, tuple(segments), first.rater), stem, like, first.image)
    except ExportError as error:
        raise ExportError(f"{first.mask.path} cannot become {target.name}: {error}") from error
    digest = source_hash(written.source)
    return [
        replace(
            piece.row,
            structure=structure,
            mask=written.source,
            keys=(key,),
            mask_hash=digest,
            unannotated=()
            if piece.annotated_slices is None
            else tuple(np.sort(onto.indices[0][~piece.annotated_slices]).tolist()),
        )
        for piece, structure, key in zip(pieces, structures, written.keys)
    ]


def _values(pieces: Sequence[Piece], like: Source | None, labels: Labels) -> list[int | None]:
    names, own = [piece.row.structure.name for piece in pieces], [piece.row.structure.label for piece in pieces]
    if len(pieces) == 1 and names[0] not in labels.mapped:
        # A binary mask keeps its 1 or 255 in its own format, and takes the habit of any other.
        return own if like else [None]
    if labels.mapped.issuperset(names) and labels.steady.issuperset(names) and len(set(own)) == len(own):
        return own
    return [labels.numbers[name] for name in names]


def _destination(grid: Grid, target: Format, like: Source | None, row: Row) -> tuple[Alignment, Grid]:
    """The way from the case's grid to the file's: as the source stored it, or else as the image does."""
    if "read_image" not in target.can:
        return align(grid, grid), grid
    sources = [source for source in (like, row.image, row.mask) if source]
    for source in sources:
        if "read_image" in format_named(source.format).can:
            stored = read_image(source).grid
            with suppress(GeometryError):
                # A picture drawn on a DICOM frame has that frame's rows and columns.
                place = read_image(row.image).grid if row.image and stored.unit != grid.unit else stored
                if place.shape == stored.shape and (onto := align(grid, place)).box(grid.box) == place.box:
                    return onto, stored
    return align(grid, grid), grid
