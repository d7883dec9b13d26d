"""Sorting masks into cases: by the images' names, or by their own where no image fits."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from curate.ingestion.discovery.vocabulary import ANATOMY, MASK, words_in
from curate.ingestion.inference.cases import CaseName, Templates, locate
from curate.ingestion.inference.columns import Column, Cut, cut, shapes
from curate.ingestion.inference.fields import Judge
from curate.ingestion.inference.schemes import Scheme, best_schemes
from curate.ingestion.inference.specimens import CandidateFile, named_image
from curate.text import listed


@dataclass
class Pairing:
    templates: Templates = field(default_factory=dict)
    images: list[str] = field(default_factory=list)
    """Patterns: a cohort may hold NIfTI images for some cases and PNG for others."""
    rivals: list[str] = field(default_factory=list)
    """Other patterns that could stand for the first."""
    doubts: list[str] = field(default_factory=list)
    may_be_slices: bool = False


def pair(
    images: Sequence[CandidateFile], masks: Sequence[CandidateFile], referred: Collection[CandidateFile], judge: Judge
) -> Pairing:
    """`referred` are the images that segmentations refer to, which go before any others."""
    pairing = Pairing()
    while schemes := best_schemes([one for one in images if one in referred], masks) or best_schemes(images, masks):
        schemes = [scheme for scheme in schemes if named_image(scheme.images[0])] or schemes
        if not (found := locate(masks, schemes[0].cases)):
            break
        if len(schemes) > 1 and not pairing.images:
            pairing.rivals = [scheme.pattern for scheme in schemes[1:]]
            pairing.doubts.append("each case has several images")
        pairing.images.append(schemes[0].pattern)
        pairing.may_be_slices |= _numbered_pictures(schemes[0])
        for key, own in found.items():
            pairing.templates.setdefault(key, {}).update(own)
        used = {mask for own in found.values() for mask in own.values()}.union(*(one.images for one in schemes))
        images, masks = ([one for one in some if one not in used] for some in (images, masks))
    if pairing.templates:
        return pairing
    return _by_masks([one for one in images if one in referred] or images, masks, judge)


def _by_masks(images: Sequence[CandidateFile], masks: Sequence[CandidateFile], judge: Judge) -> Pairing:
    """The cases as the largest group of masks shows them; or one case, if that is all there is."""
    paths = {(mask.path, mask.suffix): mask for mask in masks}
    group = max(shapes(list(paths)), key=len)
    pieces = cut([path for path, _ in group])
    judge = replace(judge, other="case", doubts=[])
    fields = judge.fields(pieces, [{(): paths[key]} for key in group])
    cases = {column for column, name in fields.items() if name == "case"}
    if len(images) == 1:
        cases = {column for column in cases if re.search(r"\d", column.values[0])}
    if not cases:
        patterns = [image.path + image.suffix for image in images[:4]]
        doubts = ["the masks may belong to any of several images"] * (len(images) > 1)
        if not images and all(path.isdecimal() for path, _ in paths):
            doubts.append(f"{listed((path for path, _ in paths), 3)} may be raters, or the cases of one rater's folder")
        return Pairing({key: {(): mask} for key, mask in paths.items()}, patterns[:1], patterns[1:], doubts)
    doubts = [f"{listed(judge.doubts, 3)} may be raters or cases"] * bool(judge.doubts)
    if recurring := _recurring_words(pieces, cases):
        doubts.append(f"{listed(set(recurring[0].values), 3)} may be structures, or part of the cases' names")
        if judge.leaning == "structure":
            cases -= set(recurring)
    if len(images) > 1:
        doubts.append(f"the names of images such as {images[0].item.name} are not found in the masks' names")
    return Pairing(locate(masks, set(zip(*(column.values for column in _parts(pieces, cases))))), doubts=doubts)


def _recurring_words(pieces: Cut, cases: Collection[Column]) -> list[Column]:
    """The parts of the cases' names, after a numbered one, that are the same few words for each number."""
    columns = [column for column in pieces if isinstance(column, Column) and column in cases]
    numbered = [column for column in columns if re.search(r"\d", column.values[0])]
    after = columns[columns.index(numbered[0]) :] if numbered else []
    return [column for column in after if column not in numbered and not column.follows(*numbered)]


def _parts(pieces: Cut, cases: Collection[Column]) -> list[Column]:
    """Neighbours in one folder or file name are one part of a case's name, and so is the text before them."""
    columns: list[Column] = []
    for place in range(1, len(pieces), 2):
        column, before = pieces[place], str(pieces[place - 1])
        if not isinstance(column, Column) or column not in cases:
            continue
        if place > 1 and pieces[place - 2] in cases and "/" not in before:
            columns[-1] = columns[-1].joined(before, column)
        else:
            start = before.rpartition("/")[2] if place == 1 or "/" in before else ""
            columns.append(column.after("" if words_in(start) & (ANATOMY | MASK) else start))
    return [column for place, column in enumerate(columns) if not column.follows(*columns[:place])][:3]


def _numbered_pictures(scheme: Scheme) -> bool:
    """Whether cases take their names from a folder and from pictures in it that are numbered without gaps."""
    folders: dict[CaseName, list[int]] = {}
    for case, image in scheme.cases.items():
        number = re.search(r"\d{1,9}(?=\D*$)", case[-1])
        if len(case) < 2 or not number or not image.may_be_slice or not image.path.endswith(case[-1]):
            return False
        folders.setdefault(case[:-1], []).append(int(number[0]))
    return all(max(numbers) - min(numbers) + 1 == len(numbers) > 2 for numbers in folders.values())
