"""Which volumes of a study are the channels of one case, and what they are called."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from curate.alignment import align
from curate.errors import GeometryError
from curate.formats import Source
from curate_adapters.dicom.sorting import Volume

_NO_SCANS = frozenset({"RTDOSE", "RTIMAGE", "OT", "SC", "SEG", "DOC"})
"""Images of these modalities are made from others, and may show the contours. As channels they would give them away."""

_UID = re.compile(r"\d+(\.\d+){4,}")


class Studies:
    """The volumes that were taken together: of one patient, in one study and in one frame of reference."""

    def __init__(self, volumes: Sequence[Volume]) -> None:
        self._volumes = volumes
        self._together: defaultdict[tuple[str, str], list[Volume]] = defaultdict(list)
        for volume in volumes:
            if _is_scan(volume):
                self._together[_study(volume)].append(volume)
        self._on_grid: dict[Volume, list[Volume]] = {}
        for study in self._together.values():
            groups: list[list[Volume]] = []
            for volume in study:
                group = next((group for group in groups if _share_grid(group[0], volume)), [])
                if not group:
                    groups.append(group)
                group.append(volume)
                self._on_grid[volume] = group

    def on_grid_of(self, volume: Volume) -> list[Volume]:
        """Return the volumes of its study that have its voxels, itself included, in the order of time."""
        return self._on_grid.get(volume, [volume])

    def are_on_one_grid(self, volumes: Collection[Volume]) -> bool:
        return set(volumes).issubset(self.on_grid_of(next(iter(volumes))))

    def case_volumes(self, raters: Mapping[Volume, Sequence[str]]) -> dict[Volume, Volume]:
        """Return for each annotated volume the one that stands for its case. `raters` names the author of each mask.

        Volumes on one grid are one case, unless a rater annotated several of them. They then show different things,
        such as the heart in diastole and in systole.
        """
        cases = {}
        for volume in raters:
            annotated = [other for other in self.on_grid_of(volume) if other in raters]
            volume_counts = Counter(rater for other in annotated for rater in set(raters[other]))
            is_one_case = max(volume_counts.values()) == 1
            cases[volume] = max(annotated, key=lambda other: len(raters[other])) if is_one_case else volume
        return cases

    def channels(self, cases: Mapping[Volume, Volume]) -> tuple[dict[str, Source], ...]:
        """Return each image that is or may become a case's, by name, followed by those that were taken with it."""
        firsts = [
            volume
            for volume in self._volumes
            if volume in cases
            or (volume is self.on_grid_of(volume)[0] and cases.keys().isdisjoint(self.on_grid_of(volume)))
        ]
        companions = {volume: self._companions(volume, cases) for volume in firsts}
        if not any(companions.values()):
            return ()
        name_of = self._naming([volume for volume in firsts if volume in cases] or firsts, companions)
        return tuple(self._named([volume, *companions[volume]], name_of) for volume in firsts)

    def _companions(self, volume: Volume, cases: Mapping[Volume, Volume]) -> list[Volume]:
        """Return the other volumes that may be channels of this one. Those on other grids must first be resampled."""
        if not _is_scan(volume):
            return []
        on_grid = self.on_grid_of(volume)
        holds_several_cases = len({cases[other] for other in on_grid if other in cases}) > 1
        companions = []
        for other in self._together[_study(volume)]:
            if other is volume or (holds_several_cases and other.record["modality"] == volume.record["modality"]):
                continue
            # A scout is a single slice, which may be filed in the series itself.
            is_other_stack = (
                other.record["scan"] != volume.record["scan"] and min(len(other.members), len(volume.members)) > 1
            )
            if other in on_grid or is_other_stack:
                companions.append(other)
        return sorted(companions, key=lambda other: other not in on_grid)

    def _naming(
        self, volumes: Sequence[Volume], companions: Mapping[Volume, Sequence[Volume]]
    ) -> Callable[[Volume], str]:
        """Return the way to name series that tells those of most cases apart, and agrees best between cases."""
        groups = [_one_of_each_series(self.on_grid_of(volume)) for volume in volumes]
        if all(len(group) == 1 for group in groups):
            groups = [_one_of_each_series([volume, *companions[volume]]) for volume in volumes]
        with_several = [group for group in groups if len(group) > 1]

        def rank(name_of: Callable[[Volume], str]) -> tuple[bool, int]:
            confused = sum(len(set(map(name_of, group)) - {""}) < len(group) for group in with_several)
            return 2 * confused > len(groups), len({name_of(volume) for group in groups for volume in group})

        return min((_modality, _folder, _description), key=rank)

    def _named(self, volumes: Sequence[Volume], name_of: Callable[[Volume], str]) -> dict[str, Source]:
        series_names: dict[str, str] = {}
        uses: Counter[str] = Counter()
        for volume in _one_of_each_series(volumes):
            name = name_of(volume) or _modality(volume) or "image"
            uses[name] += 1
            series_names[volume.record["scan"]] = name if uses[name] == 1 else f"{name} ({uses[name]})"
        named: dict[str, Source] = {}
        for volume in volumes:
            name = series_names[volume.record["scan"]]
            times = [other for other in self.on_grid_of(volume) if other.record["scan"] == volume.record["scan"]]
            if len(times) > 1:
                name = f"{name} time {times.index(volume) + 1}"
            named.setdefault(name, volume.source)
        return named


def _study(volume: Volume) -> tuple[str, str]:
    return volume.record["study"] or volume.record["scan"], volume.record["space"]


def _is_scan(volume: Volume) -> bool:
    """Return whether the volume is a grey image from a scanner, with a position and a known series."""
    record = volume.record
    return all(record["planes"]) and bool(record["scan"]) and record["is_grey"] and record["modality"] not in _NO_SCANS


def _share_grid(first: Volume, second: Volume) -> bool:
    if len(first.members) != len(second.members):
        return False
    try:
        return align(first.grid, second.grid).box(first.grid.box) == second.grid.box
    except GeometryError:
        return False


def _one_of_each_series(volumes: Iterable[Volume]) -> list[Volume]:
    first: dict[str, Volume] = {}
    for volume in volumes:
        first.setdefault(volume.record["scan"], volume)
    return list(first.values())


def _modality(volume: Volume) -> str:
    return volume.record["modality"]


def _folder(volume: Volume) -> str:
    name = volume.members[0].path.parent.name
    return "" if _UID.search(name) else name


def _description(volume: Volume) -> str:
    return volume.record["description"]
