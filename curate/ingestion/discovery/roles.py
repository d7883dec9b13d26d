"""Which of the "raters" that a wide pattern finds are people: as the config says, or else as their names suggest."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from curate.ingestion.config import NO_ROLE, Config
from curate.ingestion.discovery.catalogue import Catalogue
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.vocabulary import Origin, origin_by_name
from curate.model import Role
from curate.text import counted, listed

_LONGEST_INITIALS = 3

_LEFT_OUT = {
    Origin.MADE: "Left out, since they look like fused or predicted masks",
    Origin.GOLD: "Left out, since they look like gold masks",
    Origin.IMAGE: "Left out, since they look like images",
}
_TAKEN_AS_GOLD = "Taken as references, which never vote, since they look like gold masks"


@dataclass(frozen=True)
class Cast:
    """The entries that are used, and the role that each rater was given."""

    entries: list[Entry]
    roles: dict[str, str]
    """Each rater's role as a config file spells it."""


def with_roles(
    entries: Sequence[Entry], config: Config, named: Collection[str], catalogue: Catalogue, notes: list[str]
) -> Cast:
    """Leave out the fused masks that a pattern caught, and make references of gold masks. `named` raters stay."""
    raters = {entry.rater for entry in entries if entry.role.is_rater}
    roles = {rater: config.of(rater).role or Role.RATER.value for rater in raters}
    undeclared = {rater for rater in raters if not config.of(rater).role and rater not in named}
    origins = _origins(raters, undeclared, notes)
    reasons = {rater: _LEFT_OUT[origin] for rater, origin in origins.items()}
    roles |= dict.fromkeys(origins, NO_ROLE)
    gold = [rater for rater, origin in origins.items() if origin == Origin.GOLD]
    if len(gold) == 1 and not any(entry.role.is_gold for entry in entries):
        roles[gold[0]], reasons[gold[0]] = Role.REFERENCE.value, _TAKEN_AS_GOLD

    kept, guessed = [], defaultdict(list)
    for entry in entries:
        if entry.role.is_fused:
            guessed[_LEFT_OUT[Origin.MADE]].append(entry)
        elif not entry.role.is_rater:
            kept.append(entry)
        else:
            if entry.rater in reasons:
                guessed[reasons[entry.rater]].append(entry)
            if roles[entry.rater] != NO_ROLE:
                kept.append(replace(entry, role=Role(roles[entry.rater])))
    for reason, some in guessed.items():
        notes.append(
            f"{reason}: {counted(len(some), 'file')} such as {catalogue.name(some[0].mask.path)}. "
            "To count them as a rater's, list them in a --table, or give a --masks pattern that spells out their name."
        )
    return Cast(kept, roles)


def _origins(raters: Collection[str], undeclared: Collection[str], notes: list[str]) -> dict[str, Origin]:
    """Return what the names of the undeclared raters say, unless `GT` may be initials or nobody else would be left."""
    origins = {rater: origin for rater in undeclared if (origin := origin_by_name(rater))}
    people = [rater for rater in raters if rater not in origins]
    among_initials = all(rater.isupper() and len(rater) <= _LONGEST_INITIALS for rater in people)
    doubtful = [rater for rater in origins if not people or (among_initials and len(rater) <= _LONGEST_INITIALS)]
    if doubtful:
        notes.append(f"Counted as raters, despite their names: {listed(doubtful)}. If that is wrong, use --ignore.")
    return {rater: origin for rater, origin in origins.items() if rater not in doubtful}
