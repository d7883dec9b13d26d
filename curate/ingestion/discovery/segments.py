"""Raters that no path names: those within the names of a file's segments, and anonymous readers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from curate.ingestion.config import Config
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.patterns import Fields, Pattern
from curate.text import natural, plain

ANONYMOUS = "anonymous"
"""What the name of an anonymous reader starts with."""


def by_segments(entry: Entry, names: Iterable[str], config: Config) -> list[Entry]:
    """Return an entry for each segment whose name fits the config's `segments`, or the entry itself if none does."""
    if entry.segments or not entry.role.is_rater:
        return [entry]
    fitting = {name: fields for name in names if (fields := _fields(name, config.segments)) is not None}
    entries = [
        replace(
            entry,
            rater=fields.get("rater", entry.rater),
            structure=fields.get("structure") or entry.structure or "mask",
            part=fields.get("part", entry.part),
            read=fields.get("read", "1" if "rater" in fields else entry.read),
            segments=(name,),
        )
        for name, fields in fitting.items()
        if not any(selector.picks({plain(name)}) for selector in config.everyone.drop)
    ]
    return entries if fitting else [entry]


@cache
def _fields(name: str, patterns: tuple[str, ...]) -> Fields | None:
    """Return the fields of a segment's name, by the pattern with most fixed text among those that fit."""
    # In a segment's name, a slash is a character like any other.
    text = name.replace("/", "\0")
    for pattern in sorted((Pattern(one.replace("/", "\0")) for one in patterns), key=lambda one: -one.weight):
        if name and (parses := pattern.parses(text)):
            return {field: value.replace("\0", "/").strip() for field, value in parses[0].items()}
    return None


def numbered(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries with the readers of each object numbered from 1, in place of names that mean nothing."""
    objects: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        if entry.role.is_rater:
            objects[entry.case, plain(entry.structure), entry.part].append(index)
    names: dict[int, str] = {}
    for indices in objects.values():
        indices.sort(key=lambda index: (natural(entries[index].rater), natural(str(entries[index].mask.path))))
        names |= {index: f"{ANONYMOUS}-{number}" for number, index in enumerate(indices, 1)}
    return [
        replace(entry, rater=names[index], read="1") if index in names else entry for index, entry in enumerate(entries)
    ]
