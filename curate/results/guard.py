"""Stopping a run before it has changed anything, if its data or its options are plainly not what they were."""

import itertools
from collections.abc import Collection, Iterator, Mapping

from curate.errors import InputError
from curate.tasks import Failure
from curate.text import counted


def stopped(reason: str) -> InputError:
    return InputError(
        f"{reason} Nothing was changed. Check that the data is mounted and the options are right, or give -o a new "
        "folder. If this is meant, pass --force: masks that are replaced or withdrawn are kept in the history."
    )


def too_many_lost(issued: Collection[str], lost: Mapping[str, str]) -> str:
    """Return the reason to stop if more than half of the issued cases are lost, or else an empty text.

    `lost` gives the cause for each case that has left or now fails.
    """
    affected = sorted(name for name in lost if name in issued)
    if 2 * len(affected) <= len(issued):
        return ""
    first = affected[0]
    cause = lost[first] if lost[first].startswith(f"case {first}") else f"case {first}: {lost[first]}"
    return (
        f"This run would withdraw the masks of at least {len(affected):,} of {counted(len(issued), 'case')}. "
        f"For example, {cause.removesuffix('.')}."
    )


def once_safe[Result](
    issued: Collection[str],
    lost: Mapping[str, str],
    at_risk: Collection[str],
    outcomes: Iterator[tuple[str, Result | Failure]],
) -> Iterator[tuple[str, Result | Failure]]:
    """Return the cases' outcomes, as soon as those seen so far show that half of the issued cases will stay.

    `at_risk` are the cases among the outcomes. If too many of them fail, this raises before any is passed on.
    """
    issued = set(issued)
    lost = {name: cause for name, cause in lost.items() if name in issued}
    undecided = issued.intersection(at_risk) - lost.keys()
    held = []
    while 2 * (len(lost) + len(undecided)) > len(issued):
        if 2 * len(lost) > len(issued):
            raise stopped(too_many_lost(issued, lost))
        name, outcome = next(outcomes)
        held.append((name, outcome))
        if name in undecided and isinstance(outcome, Failure):
            lost[name] = outcome.message
        undecided.discard(name)
    return itertools.chain(held, outcomes)
