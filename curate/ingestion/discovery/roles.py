"""Which of the "raters" that a wide pattern finds are people: as the config says, or else as their names suggest.

Only a name can tell of a gold mask, a prediction, or a consensus that was drawn by hand. The checks do the rest.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from curate.ingestion.config import NO_ROLE, Config
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.vocabulary import Origin, origin_by_name
from curate.model import Role
from curate.text import listed

_LONGEST_INITIALS = 3

NAMED_AS_MADE = "they are named as fused or predicted masks"
_WHY_LEFT_OUT = {
    Origin.MADE: NAMED_AS_MADE,
    Origin.GOLD: "they are named as gold masks, and a case has only one reference",
    None: f'their role is "{NO_ROLE}"',
}


@dataclass(frozen=True)
class Cast:
    """The entries that are used, and the role that each rater was given."""

    entries: list[Entry]
    roles: dict[str, str]
    """Each rater's role as a config file spells it."""
    left_out: list[tuple[list[Entry], str]]
    """The other entries, with the reason."""


def with_roles(entries: Sequence[Entry], config: Config, named: Collection[str], notes: list[str]) -> Cast:
    """Leave out the fused masks that a pattern caught, and make references of gold masks. `named` raters stay."""
    raters = {entry.rater for entry in entries if entry.role.is_rater}
    roles = {rater: config.of(rater).role or Role.RATER.value for rater in raters}
    origins = _origins(raters, {one for one in raters if not config.of(one).role and one not in named}, notes)
    roles |= dict.fromkeys(origins, NO_ROLE)
    gold = [rater for rater, origin in origins.items() if origin == Origin.GOLD]
    if len(gold) == 1 and not any(entry.role.is_gold for entry in entries):
        roles[gold[0]] = Role.REFERENCE.value
        notes.append(f"The masks of '{gold[0]}' are named as gold masks, so they are references, which never vote.")
    if origins:
        notes.append(
            f"By their names, these are no raters: {listed(origins)}. To count one, spell it out in a --masks pattern, "
            'or set role = "rater" for it in a --config.'
        )

    kept, left_out = [], defaultdict(list)
    for entry in entries:
        if entry.role.is_fused:
            left_out["curate fused them"].append(entry)
        elif not entry.role.is_rater:
            kept.append(entry)
        elif roles[entry.rater] == NO_ROLE:
            left_out[_WHY_LEFT_OUT[origins.get(entry.rater)]].append(entry)
        else:
            kept.append(replace(entry, role=Role(roles[entry.rater])))
    return Cast(kept, roles, [(some, why) for why, some in left_out.items()])


def _origins(raters: Collection[str], undeclared: Collection[str], notes: list[str]) -> dict[str, Origin]:
    """Return what the names of the undeclared raters say, unless `GT` may be initials or nobody else would be left."""
    origins = {rater: origin for rater in undeclared if (origin := origin_by_name(rater))}
    people = [rater for rater in raters if rater not in origins]
    among_initials = all(rater.isupper() and len(rater) <= _LONGEST_INITIALS for rater in people)
    doubtful = [rater for rater in origins if not people or (among_initials and len(rater) <= _LONGEST_INITIALS)]
    if doubtful:
        notes.append(f"Counted as raters, despite their names: {listed(doubtful)}. If that is wrong, use --ignore.")
    return {rater: origin for rater, origin in origins.items() if rater not in doubtful}
