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
from curate.tasks import Failure, Mapper
from curate_adapters.dicom.header import Frame
from curate_adapters.dicom.placement import by_position
from curate_adapters.dicom.rtstruct_reading import OFF_PLANE
from curate_adapters.dicom.signature import FORMATS, is_of_another_format
from curate_adapters.dicom.survey import Record, survey
from curate_adapters.dicom.volumes import Volume, volumes

_FILES_A_TASK = 256
_SAYS_NOTHING = re.compile(r"dicoms?|dcm|images?|imgs?|series|scans?|\d+(\.\d+){4,}", re.IGNORECASE)


def discover(root: Path, files: Sequence[Path], run: Mapper) -> Discovery:
    records = dict(_surveyed(files, run))
    problems = {path: record["message"] for path, record in records.items() if record["kind"] == "problem"}
    images = volumes({path: record for path, record in records.items() if record["kind"] == "dicom"})
    index: dict[str, list[Volume]] = defaultdict(list)
    for volume in images:
        for key in {*volume.names, volume.record["series"], volume.record["space"]} - {""}:
            index[key].append(volume)

    ties: list[tuple[Source, Volume | None]] = []
    for path, record in records.items():
        if record["kind"] in FORMATS[1:]:
            try:
                ties += _tied(path, record, index)
            except InputError as error:
                problems[path] = str(error)
    names = _case_names(root, {volume for _, volume in ties if volume})
    found = []
    for mask, home in ties:
        record = records[mask.path]
        case = names[home] if home else f"case-{_short(_subject(record))}"
        found.append(Found(case, mask, home.source if home else None, record["rater"], record["role"]))
    return Discovery(tuple(found), tuple(volume.source for volume in images), frozenset(records), problems)


def _surveyed(files: Sequence[Path], run: Mapper) -> Iterator[tuple[Path, Record]]:
    possible = [path for path in files if not is_of_another_format(path)]
    batches = []
    for _, group in itertools.groupby(sorted(possible, key=lambda path: (path.parent, path.name)), lambda p: p.parent):
        folder = tuple(group)
        batches += [folder[start : start + _FILES_A_TASK] for start in range(0, len(folder), _FILES_A_TASK)]
    for batch, outcome in zip(batches, run(survey, batches, "Reading DICOM headers") if batches else ()):
        if isinstance(outcome, Failure):
            outcome = [{"kind": "problem", "message": outcome.message}] * len(batch)
        yield from ((path, record) for path, record in zip(batch, outcome) if record)


def _tied(path: Path, record: Record, index: dict[str, list[Volume]]) -> list[tuple[Source, Volume | None]]:
    """A mask's volume; or one for each time point, with its frames, if it spans several."""
    whole = Source(record["kind"], (path,))
    named = [name for sources in record["sources"] for name in sources] or record["listed"]
    votes = Counter(volume for name in named for volume in index.get(name, ()))
    ranked = sorted(votes, key=lambda volume: (-votes[volume], volume.record["time"], volume.members[0].at))
    if len(ranked) > 1 and record["sources"] and all(record["sources"]):
        # A frame that names several volumes, such as all echoes, goes with the one that most frames name.
        homes = [next((v for v in ranked if v.names.intersection(names)), ranked[0]) for names in record["sources"]]
        if len(set(homes)) > 1:
            return [
                (Source(whole.format, whole.files, {"frames": [i for i, h in enumerate(homes) if h is volume]}), volume)
                for volume in dict.fromkeys(homes)
            ]
    if ranked:
        return [(whole, _nearest(path, [volume for volume in ranked if votes[volume] == votes[ranked[0]]])[0])]
    series = [volume for key in record["series"] for volume in index.get(key, ())]
    candidates = series or index.get(record["space"], [])
    # A SEG can do without its image. Contours cannot, so they go with the only candidate, and reading says what is off.
    forced = candidates if len(candidates) == 1 and (series or record["kind"] == "rtstruct") else []
    nearest = _nearest(path, [volume for volume in candidates if _fits(record, volume)] or forced)
    if len(nearest) > 1:
        raise InputError(
            f"it refers to no image that is here, and lies on {len(nearest)} of them. "
            "Put it in a folder with its own series only."
        )
    return [(whole, nearest[0] if nearest else None)]


def _fits(record: Record, volume: Volume) -> bool:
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
    """Those that share most of their folder with a file."""
    shared = [len(Path(os.path.commonpath([path, volume.members[0].path])).parts) for volume in candidates]
    return [volume for volume, depth in zip(candidates, shared) if depth == max(shared)]


def _case_names(root: Path, annotated: set[Volume]) -> dict[Volume, str]:
    """From where each image lies, so that adding cases or raters elsewhere renames nothing."""
    names = {}
    for volume in annotated:
        place = volume.source.path
        parts = list(place.relative_to(root).parts) if place.is_relative_to(root) else []
        if parts and (known := format_of(place)):
            parts[-1] = parts[-1][: -len(known[1])]
        names[volume] = "-".join(part for part in parts if not _SAYS_NOTHING.fullmatch(part))
    counts = Counter(name.casefold() for name in names.values())
    for volume, name in names.items():
        is_time_point = volume.part and volume.members[0].frame.is_placed
        if not 0 < len(name) <= 80 or counts[name.casefold()] > 1 or is_time_point:
            record = volume.record
            identity = f"{record['scan'] or record['uid'] or name} {record['space']} {record['shape']} {volume.part}"
            names[volume] = f"{name[:70] or 'case'}-{_short(identity)}"
    return names


def _subject(record: Record) -> str:
    """What the masks of one absent image have in common."""
    named = sorted(name.split(":")[0] for sources in record["sources"] for name in sources)
    picture = named[0] if named and not all(record["planes"]) else ""
    return str("".join(record["series"]) + picture or record["space"] or record["uid"])


def _short(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:10]
