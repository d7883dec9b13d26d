"""What names, headers and file sizes say against a grouping or a proposal, before any mask is decoded."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from curate.files import content_hash
from curate.formats import Source, format_named, read_image
from curate.ingestion.config import Config
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.search import Search
from curate.ingestion.discovery.vocabulary import ANATOMY, RATER, words_in
from curate.ingestion.groups import lists_by_key, spread
from curate.ingestion.inference.grouping import CaseName, Grouping, groupings_by_masks
from curate.ingestion.inference.proposals import Proposal
from curate.ingestion.inference.unsorted import UnsortedFile
from curate.manifest.splits import split_named
from curate.tasks import Failure, Mapper
from curate.text import listed

_UNPAIRED = 0.15
"""A cohort may lack a few images, and have a few that nobody annotated. This share of both is no accident."""

_HEADERS = 120
"""How many masks have their headers read."""

_IMAGES = 40
_FEW_SLICES = 2


def doubts_about(proposal: Proposal, config: Config, found: Search, excluded: Collection[str | None]) -> list[str]:
    """Return what looks wrong in the entries that a proposal's patterns find. `excluded` raters do not vote."""
    voting = [entry for entry in found.entries if entry.rater not in excluded]
    return [
        *_misread(proposal, found.entries),
        *_duplicates(voting, config),
        *_imaged_structures(voting, config),
        *_unpaired(voting, found.image_cases),
    ]


def one_case_doubts(images: Sequence[UnsortedFile], masks: Sequence[UnsortedFile]) -> Iterator[str]:
    """Doubt that all files belong to a single case, where their names leave room for several."""
    if len(images) > 1:
        yield "the masks may belong to any of several images"
    elif not images and all(mask.path.isdecimal() for mask in masks):
        yield f"{listed((mask.path for mask in masks), 3)} may be raters, or the cases of one rater's folder"


def _misread(proposal: Proposal, entries: Sequence[Entry]) -> Iterator[str]:
    """Doubt patterns that do not sort the masks into the cases and raters that they were written for."""
    found = {entry.mask.files[0]: entry for entry in entries}
    cases: dict[Hashable, str] = {}
    raters: dict[Hashable, str] = {}
    owners: dict[str, Hashable] = {}
    for file, (case, rater) in proposal.intended.items():
        entry = found.get(file.source.files[0])
        if entry and (entry.problem or not entry.role.is_rater):
            continue
        is_same = (
            entry is not None
            and cases.setdefault(case, entry.case) == entry.case
            and owners.setdefault(entry.case, case) == case
            and raters.setdefault((case, rater), entry.rater) == entry.rater
        )
        if not is_same:
            yield f"no pattern says for sure whose mask of which case {file.file.name} is"
            return


def _duplicates(entries: Collection[Entry], config: Config) -> Iterator[str]:
    """Doubt a reading under which many masks would have the same case, rater and structure as another."""
    if config.anonymous or config.segments:
        return
    plain = [entry for entry in entries if entry.structure or "read_image" in format_named(entry.mask.format).can]
    keys = Counter((one.case, one.rater, one.structure, one.part, one.read, one.role) for one in plain)
    twice = [key for key, count in keys.items() if count > 1]
    if 4 * len({key[0] for key in twice}) > len({entry.case for entry in entries}):
        yield f"the rater '{twice[0][1]}' would have several files for one structure in the case {twice[0][0]}"


def _unpaired(entries: Collection[Entry], image_cases: Collection[str]) -> Iterator[str]:
    """Doubt a reading that leaves many cases without an image, and as many images without a case."""
    cases = {entry.case for entry in entries}
    bare, idle = {entry.case for entry in entries if not entry.image}, set(image_cases) - cases
    if min(len(bare), len(idle)) >= _UNPAIRED * len(cases) > 0:
        yield f"the cases {listed(bare, 3)} have no image, while the images of {listed(idle, 3)} have no masks"


def _imaged_structures(entries: Collection[Entry], config: Config) -> Iterator[str]:
    """Doubt a "structure" whose folder holds the images, since the others may be patients whose images are missing."""
    structures = {part for entry in entries for part in entry.structure.split("/")}
    folders = {name for text in config.patterns["images"] for name in text.split("/")[:-1]}
    if imaged := [name for name in structures & folders if not words_in(name) & ANATOMY]:
        yield f"only {listed(imaged, 3)} has images, so it may be part of a case's name"


def groupings_without_images(masks: Sequence[UnsortedFile], run: Mapper) -> list[Grouping]:
    """Return the groupings by the masks' own names under which the masks of a case have one voxel size.

    Where one grouping splits another's cases, numbers make cases, as in `nodule-2`, and words make structures. If the
    coarser cases each have a grid of their own, that settles it.
    """
    sample = spread(masks, _HEADERS)
    outcomes = run(grid_signature, [mask.source for mask in sample], "Reading headers")
    grids = {mask: outcome for mask, outcome in zip(sample, outcomes) if not isinstance(outcome, Failure)}
    groupings = [one for one in groupings_by_masks(masks) if _shares_grids(one, {m: g[0] for m, g in grids.items()})]
    groupings = [one for one in groupings if not all(words_in("/".join(case)) & RATER for case in one.cases)]
    extents = {mask: grid[1] for mask, grid in grids.items()}
    outdone = []
    for fine in groupings:
        for coarse in [one for one in groupings if fine.refines(one)]:
            added = _added_words(fine, coarse)
            has_own_grids = _shares_grids(coarse, extents) and 2 * len(set(extents.values())) > len(coarse.cases)
            is_numbered = all(re.search(r"\d", "".join(case)) for case in coarse.cases)
            are_words = is_numbered and not any(re.search(r"\d", text) for text in added)
            # Structures come in most cases, unlike the a and b of one patient who was scanned twice.
            if len(fine.cases) >= 1.5 * len(coarse.cases) and (has_own_grids or are_words):
                outdone.append(fine)
                if not has_own_grids and not any(words_in(text) & ANATOMY for text in added):
                    coarse.doubts = [f"{listed(added, 3)} may be structures, or part of the cases' names"]
                    coarse.rivals = [fine]
            elif not any(words_in(text) & RATER for text in added):
                outdone.append(coarse)
    return [one for one in groupings if not any(one is other for other in outdone)]


def grid_signature(source: Source) -> list[str]:
    """Return a mask's voxel size, and its shape and place, as texts. A picture's size counts for both."""
    grid = read_image(source).grid
    spacing = sorted(round(step, 3) for step in grid.spacing)
    extent = f"{spacing} {grid.shape} {grid.positions[0].round(1)}"
    return [str(spacing) if grid.has_position else extent, extent]


def _shares_grids(grouping: Grouping, grids: Mapping[UnsortedFile, str]) -> bool:
    """Whether nearly every mask has the commonest grid of its case."""
    counts: defaultdict[CaseName, Counter[str]] = defaultdict(Counter)
    for mask, grid in grids.items():
        if mask in grouping.masks:
            counts[grouping.masks[mask].case][grid] += 1
    return sum(max(own.values()) for own in counts.values()) >= 0.9 * sum(own.total() for own in counts.values())


def _added_words(fine: Grouping, coarse: Grouping) -> set[str]:
    """Return what the names of the finer cases have beyond those of the coarser."""
    return {
        "/".join(placed.case).replace("/".join(coarse.masks[mask].case), "", 1).strip("-_./ ")
        for mask, placed in fine.masks.items()
        if mask in coarse.masks
    }


def shares_images(grouping: Grouping) -> bool:
    """Whether many cases have the very image of another, as when each rater's copy is taken for a case."""
    first_images = {placed.case: image for image, placed in grouping.images.items()}
    present = [image for image in first_images.values() if image.source.files[0].exists()]
    by_size = lists_by_key((image.source.files[0].stat().st_size, image) for image in present)
    alike = [image for group in by_size.values() if len(group) > 1 for image in group]
    if 2 * len(alike) < len(first_images):
        return False
    # Uncompressed images all have one size. Those that share a file name are the likeliest copies.
    tested = sorted(alike, key=lambda image: image.path.rpartition("/")[2])[:_IMAGES]
    by_middle = lists_by_key((_middle_bytes(image), image) for image in tested)
    tested = [image for group in by_middle.values() if len(group) > 1 for image in group]
    hashes = Counter(content_hash(image.source.files) for image in tested)
    return sum(count for count in hashes.values() if count > 1) > min(len(first_images), _IMAGES) / 2


def _middle_bytes(image: UnsortedFile) -> bytes:
    """Return some bytes from the middle of an image's first file, which tell most images apart at no cost."""
    path = image.source.files[0]
    with path.open("rb") as stream:
        stream.seek(path.stat().st_size // 2)
        return stream.read(4096)


def may_be_slices(grouping: Grouping) -> bool:
    """Whether the cases are pictures that are numbered without gaps, in several series that start alike."""
    series: defaultdict[str, list[int]] = defaultdict(list)
    for case in grouping.cases:
        numbered = re.fullmatch(r"(.+?)(\d{1,9})", "/".join(case))
        if not numbered:
            return False
        series[numbered[1]].append(int(numbered[2]))
    are_pictures = all(mask.may_be_slice for mask in grouping.masks)
    # In a volume, each slice is a file of that name. A case may be a folder.
    is_in_file_name = all("{case" in placed.template.rpartition("/")[2] for placed in grouping.masks.values())
    is_split = all(split_named(start) for start in series)
    has_no_gaps = all(max(own) - min(own) + 1 == len(own) > _FEW_SLICES for own in series.values())
    is_nested = all("/" in start for start in series)
    start_alike = len({min(own) for own in series.values()}) == 1 and len(series) > 1
    return are_pictures and is_in_file_name and has_no_gaps and not is_split and (is_nested or start_alike)
