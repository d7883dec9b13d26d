"""What headers and file sizes say about a grouping: where no image names the cases, or where images mislead."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from curate.files import content_hash
from curate.formats import Source, read_image
from curate.ingestion.checks.evidence import spread
from curate.ingestion.discovery.vocabulary import ANATOMY, RATER, words_in
from curate.ingestion.inference.candidates import CandidateFile
from curate.ingestion.inference.grouping import CaseName, Grouping, groupings_by_masks
from curate.manifest.splits import split_named
from curate.tasks import Failure, Mapper
from curate.text import listed

_HEADERS = 120
"""How many masks have their headers read."""

_IMAGES = 40
_FEW_SLICES = 2


def groupings_without_images(masks: Sequence[CandidateFile], run: Mapper) -> list[Grouping]:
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


def _shares_grids(grouping: Grouping, grids: Mapping[CandidateFile, str]) -> bool:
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
    by_size = defaultdict(list)
    for image in first_images.values():
        if image.source.files[0].exists():
            by_size[image.source.files[0].stat().st_size].append(image)
    alike = [image for group in by_size.values() if len(group) > 1 for image in group]
    if 2 * len(alike) < len(first_images):
        return False
    # Uncompressed images all have one size. Those that share a file name are the likeliest copies.
    tested = sorted(alike, key=lambda image: image.path.rpartition("/")[2])[:_IMAGES]
    starts = Counter(_middle_bytes(image) for image in tested)
    tested = [image for image in tested if starts[_middle_bytes(image)] > 1]
    hashes = Counter(content_hash(image.source.files) for image in tested)
    return sum(count for count in hashes.values() if count > 1) > min(len(first_images), _IMAGES) / 2


def _middle_bytes(image: CandidateFile) -> bytes:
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
