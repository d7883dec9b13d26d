"""What the lack of a mask means, and what users declare it to mean."""

from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

from curate.errors import UsageError
from curate.text import compact, listed


class NoMask(StrEnum):
    ABSENT = "absent"
    """The rater saw none, which is a vote against it and background in a training set."""
    NOT_ANNOTATED = "not annotated"
    """The rater was not asked, which is no vote."""
    DECISIVE = "decisive"
    """Of a consensus: a minority drew it, and it stands only because nobody said what the others' silence means."""


def declared_meanings(absent: Iterable[str], not_annotated: Iterable[str], known: Collection[str]) -> dict[str, NoMask]:
    """Return what the user's two lists say of each known structure. `*` stands for all that the other does not name."""
    spellings = {compact(name): name for name in known}
    named: dict[str, NoMask] = {}
    for names, meaning in ((absent, NoMask.ABSENT), (not_annotated, NoMask.NOT_ANNOTATED)):
        for name in names:
            structure = name if name == "*" else spellings.get(compact(name))
            if structure is None:
                raise UsageError(f"'{name}' is declared as {meaning}, but the structures are: {listed(known, 20)}.")
            if named.setdefault(structure, meaning) != meaning:
                raise UsageError(f"'{name}' is given to both --absent and --not-annotated. Choose one.")
    others = named.pop("*", None)
    return dict.fromkeys(known, others) | named if others else named


def meanings_for_consensus(
    said: Mapping[str, Mapping[str, NoMask]], gave: Mapping[str, Collection[str]], fused: Collection[str]
) -> dict[str, NoMask]:
    """Return what a case's consensus says of the structures that some or all of its raters gave no mask of.

    `said` holds each rater's meanings, `gave` the raters with a mask of each structure, and `fused` the structures
    that the consensus has.
    """
    meanings = {}
    for structure in {*gave, *(structure for own in said.values() for structure in own)}:
        givers = gave.get(structure, ())
        others = [own.get(structure) for rater, own in said.items() if rater not in givers]
        if structure in fused:
            if None in others and others.count(None) + others.count(NoMask.ABSENT) > len(givers):
                meanings[structure] = NoMask.DECISIVE
        elif not givers and NoMask.ABSENT in others:
            meanings[structure] = NoMask.ABSENT
        elif givers or None not in others:
            meanings[structure] = NoMask.NOT_ANNOTATED
    return meanings
