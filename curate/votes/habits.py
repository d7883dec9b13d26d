"""The sizes from which a rater's habit of drawing large or small is measured."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from curate.grid import Grid
from curate.votes.matching import MatchedObject


def comparable_sizes(objects: Iterable[MatchedObject], grid: Grid) -> dict[str, dict[str, float]]:
    """The logarithm of each rater's size in one case, by structure.

    Only objects count that all of a structure's finders drew as that structure, and only on the slices that all of
    them annotated, so that finding more or skipping slices does not pass for drawing large or small.
    """
    by_structure = defaultdict(list)
    for matched in objects:
        structures = set(matched.classes.values())
        if len(structures) == 1 and len(matched.marks) > 1:
            by_structure[structures.pop()].append(matched.marks)
    sizes = {}
    for structure, found in by_structure.items():
        raters = {mark.vote.rater for mark in max(found, key=len)}
        voxels: Counter[str] = Counter()
        for marks in (marks for marks in found if {mark.vote.rater for mark in marks} == raters):
            shared = np.logical_and.reduce([mark.vote.coverage(grid) for mark in marks])
            voxels.update({mark.vote.rater: mark.mask.on_slices(shared).count for mark in marks})
        sizes[structure] = {rater: math.log(count) for rater, count in voxels.items() if count}
    return sizes
