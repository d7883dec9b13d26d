"""Sorting things into groups, and sampling them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np


def lists_by_key[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> defaultdict[Key, list[Value]]:
    """Return the values that come with each key, in their order."""
    groups: defaultdict[Key, list[Value]] = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def sets_by_key[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> defaultdict[Key, set[Value]]:
    """Return the distinct values that come with each key."""
    return defaultdict(set, {key: set(values) for key, values in lists_by_key(pairs).items()})


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Return the items in groups that have the same key."""
    return list(lists_by_key((key(item), item) for item in items).values())


def spread[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return at most `count` of the items, evenly spaced from the first to the last."""
    if len(items) <= count:
        return list(items)
    return [items[index] for index in np.linspace(0, len(items) - 1, count).round().astype(int)]
