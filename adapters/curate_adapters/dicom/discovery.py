"""Finding DICOM files whatever their names, and tying each SEG and RTSTRUCT to the image that it was drawn on."""

import hashlib
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from curate.errors import GeometryError, InputError
from curate.formats import Discovery, Found, Source, format_of
from curate.model import Role
from curate.tasks import Failure, Mapper
from curate_adapters.dicom.channels import Studies
from curate_adapters.dicom.header import Frame
from curate_adapters.dicom.records import Record, describe_files
from curate_adapters.dicom.rtstruct_reading import OFF_PLANE
from curate_adapters.dicom.seg_placement import by_position
from curate_adapters.dicom.signature import FORMATS, is_of_another_format
from curate_adapters.dicom.sorting import Volume, volumes

_FILES_A_TASK = 256
_GENERIC_FOLDER = re.compile(r"dicoms?|dcm|images?|imgs?|series|scans?|\d+(\.\d+){4,}", re.IGNORECASE)
"""Folders with these names, or named by a UID, say nothing about their case."""

_MAX_NAME = 80
"""A case's name becomes a folder's, so a longer one is cut and made unique by a hash."""


def discover(root: Path, files: Sequence[Path], run: Mapper) -> Discovery:
    """Return the images among the files, and each mask with its case, image and rater."""
    records = dict(_records(files, run))
    problems = {path: record["message"] for path, record in records.items() if record["kind"] == "problem"}
    images = volumes({path: record for path, record in records.items() if record["kind"] == "dicom"})
    index: dict[str, list[Volume]] = defaultdict(list)
    for volume in images:
        for key in {*volume.reference_keys, volume.record["series"], volume.record["space"]} - {""}:
            index[key].append(volume)

    studies = Studies(images)
    pairs: list[tuple[Source, Volume | None]] = []
    for path, record in records.items():
        if record["kind"] in FORMATS[1:]:
            try:
                pairs += _pairs(path, record, index, studies)
            except InputError as error:
                problems[path] = str(error)
    raters: defaultdict[Volume, list[str]] = defaultdict(list)
    for mask, image in pairs:
        if image:
            raters[image].append(records[mask.path]["rater"])
    cases = studies.case_volumes(raters)
    names = _case_names(root, set(cases.values()))
    found = []
    for mask, image in pairs:
        record = records[mask.path]
        case = names[cases[image]] if image else f"case-{_short_hash(_absent_image_key(record))}"
        found.append(Found(case, mask, image.source if image else None, record["rater"], Role(record["role"])))
    sources = tuple(volume.source for volume in images)
    return Discovery(tuple(found), sources, frozenset(records), problems, studies.channels(cases))


def _records(files: Sequence[Path], run: Mapper) -> Iterator[tuple[Path, Record]]:
    """Yield each DICOM file with its record.

    A task holds files of one folder, so a new folder changes no other task.
    """
    possible = [path for path in files if not is_of_another_format(path)]
    folders = itertools.groupby(sorted(possible, key=lambda path: (path.parent, path.name)), lambda path: path.parent)
    batches = [batch for _, folder in folders for batch in itertools.batched(folder, _FILES_A_TASK, strict=False)]
    for batch, outcome in zip(batches, run(describe_files, batches, "Reading DICOM headers") if batches else ()):
        if isinstance(outcome, Failure):
            outcome = [Record(kind="problem", message=outcome.message)] * len(batch)
        yield from ((path, record) for path, record in zip(batch, outcome) if record)


def _pairs(
    path: Path, record: Record, index: dict[str, list[Volume]], studies: Studies
) -> list[tuple[Source, Volume | None]]:
    """Return a mask with its volume. A SEG that changes in time gives a pair for each time point, with its frames.

    `index` gives the volumes that a reference, a series or a frame of reference may mean.
    """
    whole = Source(record["kind"], (path,))
    referenced = [key for sources in record["sources"] for key in sources] or record["listed"]
    counts = Counter(volume for key in referenced for volume in index.get(key, ()))
    if not counts:
        return [(whole, _by_position(path, record, index, studies))]
    ranked = sorted(counts, key=lambda volume: (-counts[volume], volume.record["time"], volume.members[0].frame_index))
    is_one_mask = studies.are_on_one_grid(ranked) and not record.get("changes_in_time")
    if len(ranked) > 1 and not is_one_mask and record["sources"] and all(record["sources"]):
        frames: defaultdict[Volume, list[int]] = defaultdict(list)
        for frame, keys in enumerate(record["sources"]):
            # A frame that names several volumes, such as all echoes, goes with the one that most frames name.
            named = (volume for volume in ranked if not volume.reference_keys.isdisjoint(keys))
            frames[next(named, ranked[0])].append(frame)
        if len(frames) > 1:
            return [(Source(whole.format, whole.files, {"frames": own}), volume) for volume, own in frames.items()]
    most_referenced = [volume for volume in ranked if counts[volume] == counts[ranked[0]]]
    return [(whole, _nearest(path, most_referenced)[0])]


def _by_position(path: Path, record: Record, index: dict[str, list[Volume]], studies: Studies) -> Volume | None:
    """Return the volume that a mask lies on, in the series or else the frame of reference that it names."""
    in_series = [volume for key in record["referenced_series"] for volume in index.get(key, ())]
    candidates = in_series or index.get(record["space"], [])
    fitting = [volume for volume in candidates if _fits(record, volume)]
    # A SEG can do without its image. Contours cannot, so they go with the only candidate, and reading says what is off.
    if not fitting and len(candidates) == 1 and (in_series or record["kind"] == "rtstruct"):
        return candidates[0]
    nearest = _nearest(path, fitting)
    is_one_series = len({volume.record["scan"] for volume in nearest}) == 1
    if len(nearest) > 1 and not (is_one_series and studies.are_on_one_grid(nearest)):
        raise InputError(
            f"it refers to no image that is here, and lies on {len(nearest)} of them. "
            "Put it in a folder with its own series only."
        )
    return nearest[0] if nearest else None


def _fits(record: Record, volume: Volume) -> bool:
    """Return whether a mask's frames or contours lie on the volume's slices."""
    try:
        grid = volume.grid
    except GeometryError:
        return False
    if grid.unit == "px":
        return False
    if record["kind"] == "dicom-seg":
        frames = [Frame(*plane) for plane in record["planes"]]
        places = by_position(frames, record["shape"], grid) if all(record["planes"]) else None
        return any(0 <= place.origin[0] < grid.shape[0] for place in places or ())
    points = grid.to_index(np.reshape(record["points"], (-1, 3)))
    on_planes = np.abs(points[:, 0] - np.rint(points[:, 0])) <= OFF_PLANE
    return bool(on_planes.all() and ((points > -1) & (points < grid.shape)).all())


def _nearest(path: Path, candidates: list[Volume]) -> list[Volume]:
    """Return the volumes that share the longest part of their path with a file."""
    shared = [len(Path(os.path.commonpath([path, volume.members[0].path])).parts) for volume in candidates]
    return [volume for volume, depth in zip(candidates, shared) if depth == max(shared)]


def _case_names(root: Path, annotated: set[Volume]) -> dict[Volume, str]:
    """Return a name for each volume from its path, so that adding cases or raters elsewhere renames nothing."""
    names = {}
    for volume in annotated:
        place = volume.source.path
        parts = list(place.relative_to(root).parts) if place.is_relative_to(root) else []
        if parts and (known := format_of(place)):
            parts[-1] = parts[-1][: -len(known[1])]
        names[volume] = "-".join(part for part in parts if not _GENERIC_FOLDER.fullmatch(part))
    counts = Counter(name.casefold() for name in names.values())
    for volume, name in names.items():
        is_time_point = volume.part and volume.members[0].frame.is_placed
        if not 0 < len(name) <= _MAX_NAME or counts[name.casefold()] > 1 or is_time_point:
            record = volume.record
            identity = f"{record['scan'] or record['uid'] or name} {record['space']} {record['shape']} {volume.part}"
            names[volume] = f"{name[: _MAX_NAME - 10] or 'case'}-{_short_hash(identity)}"
    return names


def _absent_image_key(record: Record) -> str:
    """Return what the masks of one absent image have in common, so that they form one case."""
    named = sorted(name.split(":")[0] for sources in record["sources"] for name in sources)
    # Each image without a position is a case by itself, even within one series.
    picture = named[0] if named and not all(record["planes"]) else ""
    return "".join(record["referenced_series"]) + picture or record["space"] or record["uid"]


def _short_hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:10]
