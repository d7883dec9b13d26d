"""Sorting the image files of a folder into volumes, each of which is one stack of parallel slices at one time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from curate.formats import Source
from curate.grid import Grid
from curate_adapters.dicom.header import Frame
from curate_adapters.dicom.planes import are_alike, depth_ranks, in_plane_steps, stacked
from curate_adapters.dicom.records import Record, reference_key

_MAX_REPEATED_SHARE = 0.25
"""If at most this share of the positions hold a second frame, two acquisitions meet there. More are time points."""


class Member(NamedTuple):
    """One frame of one file."""

    path: Path
    record: Record
    frame_index: int

    @property
    def frame(self) -> Frame:
        return Frame(*self.record["planes"][self.frame_index])


@dataclass(frozen=True, eq=False)
class Volume:
    """One image among the files of a series."""

    members: tuple[Member, ...]
    """These are its frames, in slice order."""
    part: str = ""
    """This tells it from the other volumes of its series, if there are any."""
    repeats: tuple[Member, ...] = ()
    """These frames repeat a few of its positions, as where two acquisitions meet."""

    @property
    def record(self) -> Record:
        return self.members[0].record

    @cached_property
    def source(self) -> Source:
        """Its files, with the option `frames` if they hold other volumes too."""
        counts = {member.path: len(member.record["planes"]) for member in self.members}
        if sum(counts.values()) == len(self.members):
            return Source("dicom", tuple(counts))
        starts = dict(zip(counts, np.cumsum([0, *counts.values()]).tolist()))
        frames = [starts[member.path] + member.frame_index for member in self.members]
        return Source("dicom", tuple(counts), {"frames": frames})

    @cached_property
    def reference_keys(self) -> set[str]:
        """The references that mean one of its slices."""
        return {
            reference_key(member.record["uid"], frame)
            for member in self.members + self.repeats
            for frame in (0, member.frame_index + 1)
        }

    @cached_property
    def grid(self) -> Grid:
        if not self.members[0].frame.is_placed:
            return Grid.plain((len(self.members), *self.record["shape"]))
        return stacked([member.frame for member in self.members], self.record["shape"], "")[0]


def volumes(images: Mapping[Path, Record]) -> list[Volume]:
    """Return the volumes that these files hold. Copies of a series, as in each rater's folder, count once."""
    series: dict[tuple[object, ...], dict[object, Member]] = defaultdict(dict)
    for path, record in images.items():
        instance = record["uid"] or path
        # Files without positions cannot be stacked, so each is an image by itself.
        alone = None if all(record["planes"]) else instance
        members = series[record["scan"] or path.parent, record["space"], *record["shape"], alone]
        for index, plane in enumerate(record["planes"]):
            position = tuple(plane[0]) if plane else ()
            members.setdefault((instance, index, position), Member(path, record, index))
    return [volume for members in series.values() for volume in _volumes_of_series(members.values())]


def _volumes_of_series(unordered: Iterable[Member]) -> list[Volume]:
    members = sorted(unordered, key=lambda member: (member.record["time"], member.record["uid"], member.frame_index))
    if not all(members[0].record["planes"]):
        return [Volume(tuple(members), members[0].record["uid"])]
    found = [volume for parallel in _parallel(members) for volume in _time_points(parallel)]
    if len(found) == 1:
        return found
    return [replace(one, part=reference_key(one.record["uid"], one.members[0].frame_index)) for one in found]


def _parallel(members: list[Member]) -> Iterator[list[Member]]:
    """Yield the frames in groups of one orientation and pixel spacing."""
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
    slices = depth_ranks(depths).tolist()
    frames_at: Counter[int] = Counter()
    occurrences = []
    for index in slices:
        occurrences.append(frames_at[index])
        frames_at[index] += 1
    if len(members) - len(frames_at) <= _MAX_REPEATED_SHARE * len(frames_at):
        first, *repeats = _split(members, slices, occurrences)
        return [Volume(first, repeats=sum(repeats, ()))]
    folders = np.unique([str(member.path.parent) for member in members], return_inverse=True)[1].tolist()
    for times in (folders, *zip(*(member.record["time"] for member in members))):
        if len(set(times)) == max(frames_at.values()) and len(set(zip(times, slices))) == len(members):
            return list(map(Volume, _split(members, slices, times)))
    return list(map(Volume, _split(members, slices, occurrences)))


def _split(members: list[Member], slices: list[int], times: Sequence[float]) -> list[tuple[Member, ...]]:
    """Return one stack for each distinct time, with its frames in slice order."""
    stacks = defaultdict(list)
    for index in np.lexsort((slices, times)):
        stacks[times[index]].append(members[index])
    return list(map(tuple, stacks.values()))
