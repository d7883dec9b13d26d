"""The short table that tells users how their folder was read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from curate.ingestion.discovery.entry import Entry, identity
from curate.text import counted, listed

_EXAMPLES = 4


@dataclass(frozen=True)
class LeftOut:
    """Files that are not used, for one reason."""

    names: Sequence[str]
    """Their paths from the data folder, or the names of segments."""
    why: str
    noun: str = "file"


def overview(entries: Sequence[Entry], structures: Collection[str], left_out: Sequence[LeftOut]) -> str:
    """Return a line each for the cases, raters, structures and images, and for each reason to leave files out."""
    voting = [entry for entry in entries if entry.role.votes]
    cases = {entry.case for entry in voting}
    rows = [
        ("Cases", _some(cases)),
        ("Raters", _some({entry.rater for entry in voting})),
        ("Structures", _some(structures) if structures else "as the files name them"),
        ("Images", _images(voting, cases)),
    ]
    for role in sorted({entry.role for entry in entries if not entry.role.votes}):
        files = {identity(entry.mask) for entry in entries if entry.role == role}
        rows.append((f"{role.capitalize()}s", counted(len(files), "file")))
    reasons: dict[tuple[str, str], list[str]] = {}
    for some in left_out:
        reasons.setdefault((some.why, some.noun), []).extend(some.names)
    for (why, noun), names in reasons.items():
        if names:
            rows.append(("Left out", f"{counted(len(set(names)), noun)}, such as {min(names)}: {why}"))
    return "\n".join(f"  {title:<12}{text}" for title, text in rows)


def _some(names: Collection[str]) -> str:
    return f"{len(names):,}: {listed(names, _EXAMPLES)}"


def _images(entries: Sequence[Entry], cases: Collection[str]) -> str:
    images = {entry.case: entry.image for entry in entries if entry.image}
    if not images:
        return "none"
    channels = {channel.name for entry in entries for channel in entry.channels}
    which = (
        f"with the channels {listed(channels, 2 * _EXAMPLES)}" if channels else f"such as {images[min(images)].path}"
    )
    return f"for {len(images):,} of {counted(len(cases), 'case')}, {which}"
