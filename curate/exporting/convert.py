"""One segmentation, or one image, from its file to another format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from curate.errors import CurateError, ExportError, InputError, UsageError
from curate.exporting.masks import Style, flattened
from curate.exporting.names import file_names
from curate.exporting.placing import placing
from curate.formats import (
    SIDECAR,
    Format,
    Segmentation,
    Source,
    blaming,
    format_named,
    format_of,
    read_image,
    read_segmentation,
    stored_files,
)
from curate.manifest.loading import naming_target
from curate.manifest.placement import drawn_on, place
from curate.tasks import in_turn


def convert_file(
    path: Path, output: Path, image_path: Path | None, style: Style, reading: Mapping[str, Any], overwrite: bool
) -> tuple[Path, tuple[str, ...]]:
    """Return the file or folder that was written, and what users should be told."""
    source = _source_at(path)
    image = _image_at(image_path, source) if image_path else None
    inputs = [*stored_files(source), *(stored_files(image) if image else ())]
    # A NIfTI or a picture could be either, and is taken for an image only if DICOM images are asked for.
    if "read" not in format_named(source.format).can or style.format == "dicom":
        target = _target(output, style, "write_image")
        with placing(output.parent, overwrite, inputs) as stage:
            written = target.adapter.write_image(read_image(source), stage / output.name)
            return _final(written, stage, output.parent), ("It was converted as an image, not as a mask.",)

    target = _target(output, style, "write")
    source, content = _read(replace(source, options=reading), image)
    if style.priority:
        flat = flattened({s.structure.name or s.key: s.mask for s in content.segments}, style.priority)
        style.check_priority(flat)
        if len(flat) < len(content.segments):
            raise ExportError(f"{path}: several segments share a name, so --priority is ambiguous. Pass --split.")
        content = replace(content, segments=tuple(replace(s, mask=m) for s, m in zip(content.segments, flat.values())))
    like = source if source.format == target.name else None
    paths = []
    with placing(output.parent, overwrite, inputs) as stage:
        for name, part in _parts(content, output.name, style.split, like).items():
            try:
                written = target.adapter.write(part, stage / name, like, image).source
            except ExportError as error:
                raise ExportError(f"{path} cannot become {target.name}: {error}") from error
            paths.append(_final(written, stage, output.parent))
    if len(paths) == 1:
        return paths[0], content.notes
    return output.parent, (*content.notes, f"A file for each structure: {', '.join(path.name for path in paths)}.")


def _final(written: Source, stage: Path, folder: Path) -> Path:
    """Where it will lie. A folder of slices is read whole, so those of an earlier, longer stack must not be there."""
    path = folder / written.path.relative_to(stage)
    if written.path.is_dir():
        for other in path.glob(f"*{written.files[0].suffix}"):
            if not (written.path / other.name).exists():
                raise ExportError(f"{other} would be taken for one of the slices. Choose an empty folder.")
    return path


def _read(source: Source, image: Source | None) -> tuple[Source, Segmentation]:
    """The segments, on the image's grid if there is an image."""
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
        placement = place(drawn_on(content.grid, image, grid), source, grid)
        segments = [replace(segment, mask=placement.mask(segment.mask)) for segment in segments]
    return source, replace(content, grid=grid, segments=tuple(segments))


def _parts(content: Segmentation, name: str, split: bool, like: Source | None) -> dict[str, Segmentation]:
    """What to write under each file name."""
    segments = content.segments
    if not like and len(segments) == 1 and segments[0].structure.label in (1, 255, 65535):
        # A binary mask takes the habit of its new format: 1 in a volume, white in a picture.
        segments = (replace(segments[0], structure=replace(segments[0].structure, label=None)),)
    if not split:
        return {name: replace(content, segments=segments)}
    titles = [segment.structure.name or str(segment.structure.label or segment.key) for segment in segments]
    titles = [f"{title} {s.key}" if titles.count(title) > 1 else title for title, s in zip(titles, segments)]
    cut = len(name) - len(known[1]) if (known := format_of(Path(name))) else len(name)
    stems = file_names(titles)
    return {
        f"{name[:cut]}-{stems[title]}{name[cut:]}": replace(
            content, segments=(replace(segment, structure=replace(segment.structure, label=None)),)
        )
        for title, segment in zip(titles, segments)
    }


def _target(output: Path, style: Style, need: str) -> Format:
    known = format_of(output)
    if not style.format and not known:
        raise UsageError(f"The name {output.name} does not say which format to write. Add a suffix, or pass --format.")
    name = style.format or (known and known[0].name)
    target = format_named("dicom-seg" if (name, need) == ("dicom", "write") else str(name), need)
    if not target.suffixes:
        return target
    if known and not any(suffix.endswith(known[1]) or known[1].endswith(suffix) for suffix in target.suffixes):
        raise UsageError(f"The name {output.name} is not that of a {target.name} file. Change it, or --format.")
    if output.is_dir() and "stack" not in target.can and target.name != "dicom":
        raise UsageError(f"{output} is a folder. Name a file, such as {output / 'mask'}{target.suffixes[0]}.")
    return target


def _source_at(path: Path) -> Source:
    masks, images = _sources_at(path)
    if len(sources := masks or images) > 1:
        raise UsageError(f"{path} holds {len(sources)} items. Name one, or use `curate ingest` and `curate export`.")
    return sources[0]


def _image_at(path: Path, mask: Source) -> Source:
    images = _sources_at(path)[1]
    if len(images) > 1 and mask.format in ("dicom-seg", "rtstruct"):
        files = sorted({*mask.files, *(file for image in images for file in image.files)})
        found = format_named("dicom").adapter.discover(Path(files[0].anchor), files, in_turn).found
        images = [each.image for each in found if each.image] or images
    elif len(images) > 1:  # A series often comes with a scout or a dose report.
        images = [image for image in images if _lies_on(mask, image)] or images
    if len(images) != 1:
        raise UsageError(f"{path} holds {len(images)} images. Give --image the file or the folder of one.")
    return images[0]


def _lies_on(mask: Source, image: Source) -> bool:
    try:
        _read(mask, image)
    except CurateError:
        return False
    return True


def _sources_at(path: Path) -> tuple[Sequence[Source], Sequence[Source]]:
    """What could be a segmentation at this path, and what could be an image."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    listed = sorted(path.rglob("*"), key=_slice_order) if path.is_dir() else [path]
    files = [file for file in listed if file.is_file() and file.name[0] != "." and not file.name.endswith(SIDECAR)]
    by_suffix: dict[str, list[Path]] = {}
    for file in files:
        if (known := format_of(file)) and not known[1].endswith(format_named("dicom").suffixes):
            by_suffix.setdefault(known[0].name, []).append(file)
    if sum(map(len, by_suffix.values())) < len(files):
        dicom = format_named("dicom").adapter.discover(path.parent, files, in_turn)
        if dicom.found or dicom.images:
            return [each.mask for each in dicom.found], dicom.images
        for file, problem in dicom.problems.items():
            raise InputError(problem if str(file) in problem else f"{file}: {problem}")
    sources = [
        Source(name, tuple(group))
        for name, own in by_suffix.items()
        for group in ([own] if "stack" in format_named(name).can else [[file] for file in own])
    ]
    if not sources:
        raise InputError(f"{path}: it is in no format that curate reads. `curate convert --help` lists them.")
    return sources, sources


def _slice_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path))
