"""How the fusion of one case follows the decisions on it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from curate.decisions import hashes
from curate.decisions.hashes import Hashes
from curate.decisions.rulings import Decision, Ruling, ruling_on
from curate.errors import InputError
from curate.findings import Finding
from curate.fusion.engine import Engine
from curate.fusion.method import Arrays
from curate.grid import Triple
from curate.mask import Mask, Patch
from curate.metrics.objects import connected_objects, overlapping
from curate.model import Annotation, Case, Consensus, FusedObject
from curate.screening.screen import protect, screen
from curate.votes.rules import first_reads


def fuse_as_decided(
    engine: Engine, model: Arrays, case: Case, findings: Sequence[Finding] | None, decisions: Sequence[Decision]
) -> tuple[Case, dict[str, Consensus]]:
    """Return the case with the masks that counted, and the consensus of each structure that is not excluded.

    `findings` are those of the whole case, or None if faulty masks are to count like any other.
    """
    if not decisions:
        counted = protect(case, findings or ())
        return counted, engine.fuse(counted, model)
    rulings = {structure: _ruling(case, structure, decisions) for structure in case.structures}
    voting = tuple(one for one in case.annotations if one.rater not in rulings[one.structure].left_out)
    if not voting:
        raise InputError(f"case {case.name}: decisions.csv leaves out all of its raters. Exclude the case instead.")
    counted = replace(case, annotations=voting)
    if findings is not None and len(voting) < len(case.annotations):
        # A mask that the left-out rater copied, or was at odds with, must be judged without them.
        findings = screen(counted, engine.rules)
    counted = protect(counted, findings or ())
    choices = {(name, voxel): keep for name, ruling in rulings.items() for voxel, keep in ruling.choices.items()}
    fused = engine.fuse(counted, model, choices)

    reads = (read for structure in rulings for read in first_reads(case.of(structure)))
    used = {read.structure: read for read in reads if read.rater == rulings[read.structure].used}
    numbers = itertools.count(1 + max((one.number for own in fused.values() for one in own.objects), default=0))
    for structure, read in used.items():
        for other in fused.keys() - used.keys():
            if _are_exclusive(case, structure, other):
                fused[other] = _without(fused[other], read.mask)
        fused[structure] = _consensus_of(read, fused.get(structure), rulings[structure].choices, numbers)
    annotations = (*(one for one in counted.annotations if one.structure not in used), *used.values())
    fused = {structure: fused[structure] for structure in sorted(fused) if not rulings[structure].excluded}
    return replace(counted, annotations=annotations), fused


def _ruling(case: Case, structure: str, decisions: Sequence[Decision]) -> Ruling:
    # Only an exclusion is tied to the files, and it holds even if they have changed.
    now = Hashes(files="", masks=hashes.of_raters(case, structure))
    return ruling_on(structure, (one.rater for one in case.of(structure)), decisions, now)


def _are_exclusive(case: Case, first: str, second: str) -> bool:
    """Whether no rater gave a voxel to both structures, as in a label map."""
    others = {(one.rater, one.read): one.mask for one in case.of(second)}
    pairs = [(one.mask, others[one.rater, one.read]) for one in case.of(first) if (one.rater, one.read) in others]
    return bool(pairs) and not any(mask.overlap(other) for mask, other in pairs)


def _without(consensus: Consensus, taken: Mask) -> Consensus:
    """Return the consensus less the voxels that the reviewer has given to another structure."""
    if not consensus.mask.overlap(taken):
        return consensus

    def probability() -> Patch:
        patch = consensus.probability()
        return replace(patch, values=patch.values * ~taken.dense(patch.box))

    objects = tuple(replace(one, mask=one.mask - taken) for one in consensus.objects)
    return replace(consensus, mask=consensus.mask - taken, probability=probability, objects=objects)


def _consensus_of(
    read: Annotation, fused: Consensus | None, choices: Mapping[Triple, bool], numbers: Iterator[int]
) -> Consensus:
    """Return one rater's mask as the consensus, less the objects that were dropped and with those that were kept.

    Objects that the fusion did not know get the next of the `numbers`.
    """
    known = fused.objects if fused else ()
    parts = list(read.instances or connected_objects(read.mask))
    for voxel, keep in choices.items():
        for chosen in (one for one in known if one.extent.contains(np.array([voxel]))[0]):
            if not keep:
                parts = [part for part in parts if not part.overlap(chosen.extent)]
            elif not read.mask.overlap(chosen.extent):
                parts.append(chosen.mask)
    mask = Mask.union(parts)
    return Consensus(
        mask,
        lambda: Patch(mask.box, mask.dense().astype(np.float32)),
        weights={read.rater: 1.0},
        notes=(f"The reviewer chose the mask of rater '{read.rater}'.",),
        objects=_objects_of(parts, known, read, numbers),
        numbered=read.instances is not None,
    )


def _objects_of(
    parts: Sequence[Mask], known: Sequence[FusedObject], read: Annotation, numbers: Iterator[int]
) -> tuple[FusedObject, ...]:
    """Give each part to the known object that it overlaps most. The objects that get none are dropped.

    A part becomes a new object if it overlaps none, or if it is an instance and would be joined to another.
    """
    pairs = overlapping([*parts, *(one.extent for one in known)])
    nearest = {
        part: other - len(parts) for part, other, _ in sorted(pairs, key=itemgetter(2)) if part < len(parts) <= other
    }
    shares = [Mask()] * len(known)
    new = []
    for index, part in enumerate(parts):
        if index in nearest and not (read.instances and shares[nearest[index]]):
            shares[nearest[index]] |= part
        else:
            new.append(FusedObject(next(numbers), read.structure, part, part, {read.rater: read.structure}, ()))
    return (*(replace(one, mask=share) for one, share in zip(known, shares)), *new)
