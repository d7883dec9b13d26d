"""Sorting the image files of a folder into volumes: one stack of parallel slices at one time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from curate.formats import Source
from curate.grid import Grid
from curate_adapters.dicom.header import Frame
from curate_adapters.dicom.planes import are_alike, in_plane_steps, levels, stacked
from curate_adapters.dicom.survey import Record


class Member(NamedTuple):
    """One frame of one file."""

    path: Path
    record: Record
    at: int

    @property
    def frame(self) -> Frame:
        return Frame(*self.record["planes"][self.at])


@dataclass(frozen=True, eq=False)
class Volume:
    members: tuple[Member, ...]
    """In slice order."""
    part: str = ""
    """Tells it from the other volumes of its series."""
    repeats: tuple[Member, ...] = ()
    """Frames that repeat a few of its positions, as where two acquisitions meet."""

    @property
    def record(self) -> Record:
        return self.members[0].record

    @cached_property
    def source(self) -> Source:
        counts = {member.path: len(member.record["planes"]) for member in self.members}
        if sum(counts.values()) == len(self.members):
            return Source("dicom", tuple(counts))
        starts = dict(zip(counts, np.cumsum([0, *counts.values()]).tolist()))
        return Source("dicom", tuple(counts), {"frames": [starts[member.path] + member.at for member in self.members]})

    @cached_property
    def names(self) -> set[str]:
        """The references that mean one of its slices."""
        members = self.members + self.repeats
        return {f"{member.record['uid']}:{frame}" for member in members for frame in (0, member.at + 1)}

    @cached_property
    def grid(self) -> Grid:
        if not self.members[0].frame.is_placed:
            return Grid.plain((len(self.members), *self.record["shape"]))
        return stacked([member.frame for member in self.members], self.record["shape"], "")[0]


def volumes(images: Mapping[Path, Record]) -> list[Volume]:
    """Copies of a series, as in each rater's folder, count once."""
    series: dict[tuple[object, ...], dict[object, Member]] = defaultdict(dict)
    for path, record in images.items():
        placed = all(record["planes"])
        key = (record["scan"] or path.parent, record["space"], *record["shape"], placed or record["uid"] or path)
        for at, plane in enumerate(record["planes"]):
            series[key].setdefault((record["uid"] or path, at, *(plane and plane[0])), Member(path, record, at))
    found = []
    for unique in series.values():
        members = sorted(unique.values(), key=lambda member: (member.record["time"], member.record["uid"], member.at))
        if not all(members[0].record["planes"]):
            found.append(Volume(tuple(members), members[0].record["uid"]))
            continue
        split = [volume for parallel in _parallel(members) for volume in _time_points(parallel)]
        found += split if len(split) == 1 else [replace(v, part=f"{v.record['uid']}:{v.members[0].at}") for v in split]
    return found


def _parallel(members: list[Member]) -> Iterator[list[Member]]:
    steps, left = in_plane_steps([member.frame for member in members]), np.arange(len(members))
    while left.size:
        alike = are_alike(steps[left], steps[left[0]], members[0].record["shape"])
        alike[0] = True
        yield [members[index] for index in left[alike]]
        left = left[~alike]


def _time_points(members: list[Member]) -> list[Volume]:
    """Split frames that share positions by the folder or attribute that tells them apart, or else by their order."""
    orientation = members[0].frame.orientation
    depths = np.array([member.frame.position for member in members]) @ np.cross(orientation[:3], orientation[3:])
    slices = levels(depths).tolist()
    seen: Counter[int] = Counter()
    turns = []
    for index in slices:
        turns.append(seen[index])
        seen[index] += 1
    if 4 * (len(members) - len(seen)) <= len(seen):
        first, *repeats = _split(members, slices, turns)
        return [Volume(first, repeats=sum(repeats, ()))]
    folders = np.unique([str(member.path.parent) for member in members], return_inverse=True)[1].tolist()
    for times in (folders, *zip(*(member.record["time"] for member in members))):
        if len(set(times)) == max(seen.values()) and len(set(zip(times, slices))) == len(members):
            return list(map(Volume, _split(members, slices, times)))
    return list(map(Volume, _split(members, slices, turns)))


def _split(members: list[Member], slices: list[int], times: Sequence[float]) -> list[tuple[Member, ...]]:
    stacks = defaultdict(list)
    for index in np.lexsort((slices, times)):
        stacks[times[index]].append(members[index])
    return list(map(tuple, stacks.values()))
