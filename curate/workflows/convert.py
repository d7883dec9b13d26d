"""`curate convert`: writing one segmentation, or one image, in another format."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from curate.errors import CurateError, ExportError, InputError, UsageError
from curate.exporting.masks import Style, flattened
from curate.exporting.names import file_names
from curate.exporting.placing import placing
from curate.formats import (
    SIDECAR,
    Discovery,
    Format,
    Segment,
    Segmentation,
    Source,
    blaming,
    format_named,
    format_of,
    formats,
    read_image,
    read_segmentation,
    stored_files,
)
from curate.ingestion.config import Config
from curate.ingestion.options import IngestOptions
from curate.manifest.loading import naming_target
from curate.manifest.placement import CaseGeometry
from curate.results.outcome import Outcome
from curate.tasks import in_turn
from curate.text import natural

_BINARY_VALUES = (1, 255, 65535)
"""Programs store the foreground of a binary mask as one of these."""


def convert(
    path: Path, output: Path, image_path: Path | None, options: IngestOptions, style: Style, overwrite: bool
) -> Outcome:
    """Write the file or folder at `path` as `output`, on the grid of the image at `image_path` if that is given."""
    reading = Config.of_settings(options.settings()).everyone.reading
    source = _source_at(path)
    image = _image_at(image_path, source) if image_path else None
    inputs = [*stored_files(source), *(stored_files(image) if image else ())]
    if _is_image(source, style):
        target = _target_format(output, style, "write_image")
        with placing(output.parent, overwrite, inputs) as stage:
            written = target.adapter.write_image(read_image(source), stage / output.name)
            final = _final_path(written, stage, output.parent)
        return Outcome(final, 1, 1, notes=("It was converted as an image, not as a mask.",))

    target = _target_format(output, style, "write")
    source, content = _read_placed(replace(source, options={**source.options, **reading}), image)
    if style.priority:
        content = _with_priority(content, style, path)
    like = source if target.can_follow(source) else None
    paths = []
    with placing(output.parent, overwrite, inputs) as stage:
        for name, part in _by_file_name(content, output.name, style.split, source.format == target.name).items():
            try:
                written = target.adapter.write(part, stage / name, like, image).source
            except ExportError as error:
                raise ExportError(f"{path} cannot become {target.name}: {error}") from error
            paths.append(_final_path(written, stage, output.parent))
    if len(paths) == 1:
        return Outcome(paths[0], 1, 1, notes=content.notes)
    note = f"A file for each structure: {', '.join(path.name for path in paths)}."
    return Outcome(output.parent, 1, 1, notes=(*content.notes, note))


def _is_image(source: Source, style: Style) -> bool:
    """Return whether to convert the source as an image.

    A volume or a picture could be either, and counts as an image only if a format that holds no masks is asked for.
    """
    if "read" not in format_named(source.format).can:
        return True
    asked_for = formats().get((style.format or "").lower())
    return asked_for is not None and "write_image" in asked_for.can and "write" not in asked_for.can


def _with_priority(content: Segmentation, style: Style, path: Path) -> Segmentation:
    """Return the segmentation with each overlap given to the structure of higher priority."""
    masks = flattened({segment.title: segment.mask for segment in content.segments}, style.priority)
    style.check_priority(masks)
    if len(masks) < len(content.segments):
        raise ExportError(f"{path}: several segments share a name, so --priority is ambiguous. Pass --split.")
    segments = tuple(replace(segment, mask=masks[segment.title]) for segment in content.segments)
    return replace(content, segments=segments)


def _final_path(written: Source, stage: Path, folder: Path) -> Path:
    """Return where a staged file or folder will lie.

    A folder of slices is read whole, so the slices of an earlier, longer stack must not be there.
    """
    path = folder / written.path.relative_to(stage)
    if written.path.is_dir():
        for other in path.glob(f"*{written.files[0].suffix}"):
            if not (written.path / other.name).exists():
                raise ExportError(f"{other} would be taken for one of the slices. Choose an empty folder.")
    return path


def _read_placed(source: Source, image: Source | None) -> tuple[Source, Segmentation]:
    """Return the source with its reading options settled, and its segments on the image's grid if there is an image."""
    found, content = format_named(source.format), read_segmentation(source, image)
    if "settle" in found.can:
        with blaming(source):
            source = replace(source, options=found.adapter.settle([content.traits], source.options))
        content = read_segmentation(source, image)
    if content.pooled:
        raise ExportError(f"{source.path} holds pooled votes, not a mask. Ingest its folder and fuse it.")
    segments = [replace(segment, fraction=None) for segment in content.segments]
    if image is None:
        return source, replace(content, segments=tuple(segments))
    grid = read_image(image).grid
    with blaming(source), naming_target(image):
        placement = replace(CaseGeometry.of_image(image, grid), grid=grid).place(content.grid, source)
        segments = [replace(segment, mask=placement.mask(segment.mask)) for segment in segments]
    return source, replace(content, grid=grid, segments=tuple(segments), notes=content.notes + placement.notes)


def _by_file_name(content: Segmentation, name: str, split: bool, same_format: bool) -> dict[str, Segmentation]:
    """Return what to write under each file name."""

    def as_binary(segment: Segment) -> Segmentation:
        # Without a label, a mask takes the habit of its new format: 1 in a volume, white in a picture.
        return replace(content, segments=(replace(segment, structure=replace(segment.structure, label=None)),))

    segments = content.segments
    if not split:
        is_binary = len(segments) == 1 and segments[0].structure.label in _BINARY_VALUES
        return {name: as_binary(segments[0]) if is_binary and not same_format else content}
    uses = Counter(segment.title for segment in segments)
    titles = [one.title if uses[one.title] == 1 else f"{one.title} {one.key}" for one in segments]
    known = format_of(Path(name))
    stem_length = len(name) - len(known[1]) if known else len(name)
    stem, suffix, endings = name[:stem_length], name[stem_length:], file_names(titles)
    return {f"{stem}-{endings[title]}{suffix}": as_binary(segment) for title, segment in zip(titles, segments)}


def _target_format(output: Path, style: Style, need: str) -> Format:
    """Return the format that --format names, or else the output's suffix, after checking that the two agree."""
    named_format, suffix = format_of(output) or (None, "")
    if style.format:
        target = format_named(style.format, need)
    elif named_format is None:
        raise UsageError(f"The name {output.name} does not say which format to write. Add a suffix, or pass --format.")
    elif need == "write" and any(own.endswith(suffix) for own in named_format.for_masks().suffixes):
        # An image format and its masks' format may share the end of their suffixes, as .dcm and .seg.dcm do.
        target = named_format.for_masks()
    else:
        target = format_named(named_format.name, need)
    if not target.suffixes:
        return target
    if suffix and not any(own.endswith(suffix) or suffix.endswith(own) for own in target.suffixes):
        raise UsageError(f"The name {output.name} is not that of a {target.name} file. Change it, or --format.")
    if output.is_dir() and not target.can & {"stack", "series"}:
        raise UsageError(f"{output} is a folder. Name a file, such as {output / 'mask'}{target.suffixes[0]}.")
    return target


def _source_at(path: Path) -> Source:
    """Return the one segmentation, or else the one image, at a path."""
    masks, images = _sources_at(path)
    sources = masks or images
    if len(sources) > 1:
        raise UsageError(f"{path} holds {len(sources)} items. Name one, or use `curate ingest` and `curate export`.")
    return sources[0]


def _image_at(path: Path, mask: Source) -> Source:
    """Return the mask's image at a path. A folder may hold others too, such as a scout or a dose report."""
    _, images = _sources_at(path)
    if len(images) > 1:
        files = sorted({*mask.files, *(file for image in images for file in image.files)})
        discovery = _discover(Path(files[0].anchor), files)
        referred_to = [found.image for found in discovery.found if found.image]
        images = referred_to or [image for image in images if _lies_on(mask, image)] or images
    if len(images) != 1:
        raise UsageError(f"{path} holds {len(images)} images. Give --image the file or the folder of one.")
    return images[0]


def _lies_on(mask: Source, image: Source) -> bool:
    try:
        _read_placed(mask, image)
    except CurateError:
        return False
    return True


def _sources_at(path: Path) -> tuple[Sequence[Source], Sequence[Source]]:
    """Return what could be a segmentation at this path, and what could be an image."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    path = _header_of(path)
    listed = sorted(path.rglob("*"), key=lambda file: natural(str(file))) if path.is_dir() else [path]
    files = [file for file in listed if file.is_file() and file.name[0] != "." and not file.name.endswith(SIDECAR)]
    discovery = _discover(path.parent, files)
    if discovery.found or discovery.images:
        return [found.mask for found in discovery.found], discovery.images
    for file, problem in discovery.problems.items():
        raise InputError(problem if str(file) in problem else f"{file}: {problem}")

    files_by_format: defaultdict[Format, list[Path]] = defaultdict(list)
    for file in files:
        if file not in discovery.claimed and (known := format_of(file)):
            files_by_format[known[0]].append(file)
    sources = []
    for own_format, own_files in files_by_format.items():
        if "stack" in own_format.can:
            sources.append(Source(own_format.name, tuple(own_files)))
        else:
            sources += [Source(own_format.name, (file,)) for file in own_files]
    if not sources:
        suffixes = ", ".join(suffix for known in formats().values() for suffix in known.suffixes)
        raise InputError(f"{path}: it is in no format that curate reads. Their suffixes are {suffixes}.")
    return sources, sources


def _header_of(path: Path) -> Path:
    """Return the header beside a file that holds only voxels, as with .img and .raw, or else the path itself."""
    if path.is_file() and not format_of(path):
        for candidate in formats().values():
            for header in map(path.with_suffix, candidate.headers):
                if header.is_file():
                    return header
    return path


def _discover(root: Path, files: Sequence[Path]) -> Discovery:
    """Return what the first format that knows these files by their content makes of them.

    A format without suffixes is a layout of other formats' files, and a single file is converted as what it is.
    """
    for candidate in formats().values():
        if "discover" in candidate.can and candidate.suffixes:
            discovery = candidate.adapter.discover(root, files, in_turn)
            if discovery.claimed:
                return discovery
    return Discovery()
