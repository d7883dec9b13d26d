"""Structures that every rater kept apart, or one inside the other, and keeping the consensus so."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from curate.grid import Array, Grid
from curate.mask import Mask, Patch
from curate.model import Annotation, Consensus


@dataclass(frozen=True, eq=False)
class Relations:
    disjoint: frozenset[tuple[str, str]]
    """The pairs of structures that exclude one another, each in the order of its names."""
    nested: frozenset[tuple[str, str]]
    """The pairs of an inner structure and an outer one."""
    annotated_slices: Mapping[str, Array]
    """The slices on which anybody annotated each outer structure. Elsewhere it is unknown, and confines nothing."""

    @staticmethod
    def among(votes: Mapping[str, Sequence[Annotation]], grid: Grid) -> Relations:
        by_rater = {structure: {vote.rater: vote for vote in own} for structure, own in votes.items()}
        disjoint, nested = set(), set()
        for first, second in combinations(sorted(votes), 2):
            ours, theirs = by_rater[first], by_rater[second]
            pairs = [_on_shared_slices(ours[rater], theirs[rater], grid) for rater in ours.keys() & theirs.keys()]
            shared = [a.overlap(b) for a, b in pairs]
            if not any(shared):
                if any(a and b for a, b in pairs) or ours.keys() == theirs.keys():
                    disjoint.add((first, second))
            elif shared == [a.count for a, _ in pairs]:
                nested.add((first, second))
            elif shared == [b.count for _, b in pairs]:
                nested.add((second, first))
        slices = {outer: np.any([vote.coverage(grid) for vote in votes[outer]], axis=0) for _, outer in nested}
        return Relations(frozenset(disjoint), frozenset(nested), slices)

    def exclude(self, first: str, second: str) -> bool:
        """Whether no voxel belongs to both structures."""
        return (first, second) in self.disjoint or (second, first) in self.disjoint

    def after_relabelling(self, votes: Mapping[str, Sequence[Annotation]]) -> Relations:
        """These relations, less the exclusions that moving objects to another class broke for some rater."""
        masks = {structure: {vote.rater: vote.mask for vote in own} for structure, own in votes.items()}

        def still_apart(first: str, second: str) -> bool:
            return not any(mask.overlap(masks[second].get(rater, Mask())) for rater, mask in masks[first].items())

        return replace(self, disjoint=frozenset(pair for pair in self.disjoint if still_apart(*pair)))

    def layers(self, structures: Iterable[str]) -> list[list[str]]:
        """Groups of mutually disjoint structures, each of which can be fused as one label map."""
        layers: list[list[str]] = []
        for structure in sorted(structures):
            for layer in layers:
                if all(self.exclude(other, structure) for other in layer):
                    layer.append(structure)
                    break
            else:
                layers.append([structure])
        return layers

    def enforce(self, fused: Mapping[str, Consensus]) -> dict[str, Consensus]:
        """Give contested voxels to the likelier structure, and keep inner structures inside outer ones."""
        result = dict(fused)
        for first, second in sorted(self.disjoint):
            if contested := result[first].mask & result[second].mask:
                ours, theirs = (result[name].probability_of(contested) for name in (first, second))
                won = contested.chosen(ours >= theirs)
                result[first] = _without(result[first], contested - won, f"apart from {second}")
                result[second] = _without(result[second], won, f"apart from {first}")

        def outside(inner: str, outer: str) -> Mask:
            return (result[inner].mask - result[outer].mask).on_slices(self.annotated_slices[outer])

        while strays := [pair for pair in sorted(self.nested) if outside(*pair)]:
            for inner, outer in strays:
                result[inner] = _without(result[inner], outside(inner, outer), f"inside {outer}")
        return result


def _on_shared_slices(first: Annotation, second: Annotation, grid: Grid) -> tuple[Mask, Mask]:
    if first.annotated_slices is None and second.annotated_slices is None:
        return first.mask, second.mask
    return first.mask.on_slices(second.coverage(grid)), second.mask.on_slices(first.coverage(grid))


def _without(consensus: Consensus, lost: Mask, reason: str) -> Consensus:
    if not lost:
        return consensus

    def probability() -> Patch:
        before = consensus.probability()
        lowered = np.where(lost.dense(before.box), np.minimum(before.values, 0.49), before.values)
        return replace(before, values=lowered)

    notes = (*consensus.notes, f"{lost.count} voxels were removed to keep it {reason}, as the raters did.")
    return replace(consensus, mask=consensus.mask - lost, probability=probability, notes=notes)
