"""Writing one rater's masks of a case, or its consensus: which share a file, on which grid, with which values."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from curate.alignment import Alignment, align
from curate.errors import ExportError, GeometryError, UsageError
from curate.exporting.labels import Labels
from curate.formats import Format, Segment, Segmentation, Source, format_named, read_image, source_hash
from curate.grid import Array, Grid
from curate.manifest.headers import located
from curate.manifest.placement import CaseGeometry
from curate.manifest.row import Row
from curate.mask import Mask, Patch


@dataclass(frozen=True)
class Style:
    """How the user wants masks to be written."""

    format: str | None = None
    """If it is None, each mask is written in the format that it came in."""
    split: bool = False
    """Whether each structure gets a file of its own."""
    priority: tuple[str, ...] = ()
    """If given, all structures share one label map, in which earlier ones cover later ones and those not listed."""

    def __post_init__(self) -> None:
        if self.split and self.priority:
            raise UsageError("--split writes a file for each structure, and --priority one for all. Choose one.")

    def gathers(self, rows: Iterable[Row]) -> bool:
        """Return whether structures from separate files may come to share one."""
        return bool(self.priority) or any("overlap" in self.format_for(row).can for row in rows)

    def format_for(self, row: Row) -> Format:
        """Return the format in which to write a row's mask."""
        return format_named(self.format, "write") if self.format else format_named(row.mask.format).for_masks()

    def check_priority(self, structures: Iterable[str]) -> None:
        """Refuse a name in `priority` that is none of these structures."""
        known = {name.casefold(): name for name in structures}
        for name in self.priority:
            if name.casefold() not in known:
                raise UsageError(
                    f"--priority names '{name}', but the structures are: {', '.join(sorted(known.values()))}."
                )


@dataclass(frozen=True, eq=False)
class OutputMask:
    """A mask to write, and the row whose names and conventions it takes."""

    row: Row
    mask: Mask
    annotated_slices: Array | None = None
    fraction: Patch | None = None
    """Probabilities to store in place of the mask."""
    instances: Sequence[Mask] | None = None
    """The mask's objects, if each is to get a number of its own."""

    @property
    def name(self) -> str:
        return self.row.structure.name


def write_masks(outputs: Sequence[OutputMask], grid: Grid, folder: Path, style: Style, labels: Labels) -> list[Row]:
    """Write the masks, which lie on `grid`, into `folder`, and return the rows that describe the new files."""
    if style.priority:
        disjoint = flattened({output.name: output.mask for output in outputs}, style.priority)
        outputs = [replace(output, mask=disjoint[output.name]) for output in outputs]
    rows, plain = [], []
    for output in outputs:
        if output.instances is not None and output.fraction is None:
            rows.append(_write_instances(output, grid, folder / labels.stems[output.name], style))
        else:
            plain.append(output)
    shared_stems = _shared_stems(labels)
    for group in _grouped_into_files(plain, style, labels):
        stem = next(shared_stems) if len(group) > 1 else labels.stems[group[0].name]
        target = style.format_for(group[0].row)
        values = _label_values(group, group[0].row.mask.format == target.name, labels)
        rows += _write_file(group, values, grid, folder / stem, target)
    return rows


def flattened(masks: Mapping[str, Mask], priority: Sequence[str]) -> dict[str, Mask]:
    """Return each mask without what a structure of higher priority covers. Unlisted structures may still overlap."""
    winners = ranked(masks, priority)
    result = dict(masks)
    for rank, winner in enumerate(winners):
        for name in masks.keys() - winners[: rank + 1]:
            result[name] -= masks[winner]
    erased = [name for name, mask in masks.items() if mask and not result[name]]
    for name, winner in itertools.product(erased, winners):
        # A structure that inner ones fill, like a tumour core that enhances throughout, lives on in their labels.
        if result[winner].overlap(masks[name]) and masks[winner] - masks[name]:
            raise ExportError(f"--priority would erase {name}, since others cover all of it. List it before {winner}.")
    return result


def ranked(names: Collection[str], priority: Sequence[str]) -> list[str]:
    """Return the names that `priority` lists, in its order. Letter case does not count."""
    return [name for wanted in priority for name in names if name.casefold() == wanted.casefold()]


def _shared_stems(labels: Labels) -> Iterator[str]:
    """Yield names for files of several structures: `labels`, `labels-2` and so on, unless a structure has the name."""
    taken = {stem.casefold() for stem in labels.stems.values()}
    for number in itertools.count(1):
        stem = "labels" if number == 1 else f"labels-{number}"
        if stem not in taken:
            yield stem


def any_overlap(masks: Iterable[Mask]) -> bool:
    """Return whether two of the masks share a voxel."""
    return any(first.overlap(second) for first, second in itertools.combinations(masks, 2))


def _grouped_into_files(outputs: Sequence[OutputMask], style: Style, labels: Labels) -> list[list[OutputMask]]:
    """Let structures share a file where the format can always hold them, or where they shared one and still fit."""
    groups: defaultdict[object, list[OutputMask]] = defaultdict(list)
    label_maps: defaultdict[object, list[OutputMask]] = defaultdict(list)
    for output in outputs:
        target = style.format_for(output.row)
        holds_overlap = "overlap" in target.can
        if style.split or (output.fraction is not None and not holds_overlap):
            groups[output].append(output)
        elif style.priority or holds_overlap:
            groups[target].append(output)
        else:
            label_maps[output.row.mask.files].append(output)
    files = list(groups.values())
    for group in label_maps.values():
        is_nested = any(output.name in labels.nested for output in group)
        may_overlap = is_nested or any_overlap(output.mask for output in group)
        if may_overlap and not style.format_for(group[0].row).holds_overlap_like(group[0].row.mask):
            files += [[output] for output in group]
        else:
            files.append(group)
    return files


def _write_instances(output: OutputMask, grid: Grid, stem: Path, style: Style) -> Row:
    """Write a structure's objects as a file of their own, numbered from 1, and return its one row."""
    masks = [instance & output.mask for instance in output.instances or ()]
    masks = [mask for mask in masks if mask] or [Mask()]
    structure = output.row.structure
    parts = []
    for number, mask in enumerate(masks, 1):
        row = replace(output.row, structure=replace(structure, name=f"{output.name} {number}"))
        parts.append(replace(output, row=row, mask=mask))
    rows = _write_file(parts, range(1, len(parts) + 1), grid, stem, style.format_for(output.row))
    return replace(rows[0], structure=structure, keys=tuple(row.keys[0] for row in rows), instances=True)


def _write_file(
    outputs: Sequence[OutputMask], values: Iterable[int | None], grid: Grid, stem: Path, target: Format
) -> list[Row]:
    first = outputs[0].row
    like = first.mask if target.can_follow(first.mask) else None
    to_file, file_grid = _file_geometry(grid, target, like, first)
    if to_file.axes[0] != 0 and any(output.annotated_slices is not None for output in outputs):
        # The manifest can only name whole slices of a file as not annotated, so the file keeps the case's slices.
        to_file, file_grid = align(grid, grid), grid
    segments = [
        Segment(
            replace(output.row.structure, label=label),
            to_file.mask(output.mask),
            fraction=to_file.patch(output.fraction) if output.fraction else None,
        )
        for output, label in zip(outputs, values)
    ]
    stem.parent.mkdir(parents=True, exist_ok=True)
    try:
        written = target.adapter.write(Segmentation(file_grid, tuple(segments), first.rater), stem, like, first.image)
    except ExportError as error:
        raise ExportError(f"{first.mask.path} cannot become {target.name}: {error}") from error
    mask_hash = source_hash(written.source)
    return [
        replace(
            output.row,
            structure=segment.structure,
            mask=written.source,
            keys=(key,),
            instances=False,
            mask_hash=mask_hash,
            unannotated=_unannotated_slices(output, to_file),
        )
        for output, segment, key in zip(outputs, segments, written.keys)
    ]


def _unannotated_slices(output: OutputMask, to_file: Alignment) -> tuple[int, ...]:
    """Return the slices that were not annotated, as the new file counts them."""
    if output.annotated_slices is None:
        return ()
    return tuple(sorted(to_file.indices[0][~output.annotated_slices].tolist()))


def _label_values(outputs: Sequence[OutputMask], same_format: bool, labels: Labels) -> list[int | None]:
    """Return the value of each mask in their file. None leaves it to the format."""
    names = [output.name for output in outputs]
    own_values = [output.row.structure.label for output in outputs]
    if len(outputs) == 1 and names[0] not in labels.mapped:
        # A binary mask keeps its 1 or 255 in its own format, and takes the usual value of any other.
        return own_values if same_format else [None]
    are_distinct = len(set(own_values)) == len(own_values)
    if are_distinct and labels.mapped.issuperset(names) and labels.consistent.issuperset(names):
        return own_values
    return [labels.numbers[name] for name in names]


def _file_geometry(grid: Grid, target: Format, like: Source | None, row: Row) -> tuple[Alignment, Grid]:
    """Return the way from the case's grid to the new file's, and that grid.

    The file stores its voxels as the rater's file did, or else as the image does. A format that holds no images has
    no voxel order of its own to keep.
    """
    if "read_image" not in target.can:
        return align(grid, grid), grid
    for source in (like, row.image, row.mask):
        if source is None or "read_image" not in format_named(source.format).can:
            continue
        if source.options.get("voxel_order"):
            continue  # Its header was overruled, and must not pass on to the new file.
        stored = read_image(source).grid
        with suppress(GeometryError):
            in_world = stored
            # A picture, or a mask on an image that states two places, lies where its image says.
            if row.image and not (stored.has_position and grid.has_position and grid.alternative is None):
                in_world = CaseGeometry.of_image(row.image, read_image(row.image).grid).locate(stored)
            elif grid.alternative or stored.alternative or not stored.has_position:
                in_world = located(stored, grid)
            to_file = align(grid, in_world)
            if in_world.shape == stored.shape and to_file.box(grid.box) == in_world.box:
                return to_file, stored
    return align(grid, grid), grid
