"""Telling users how their folder was read, and asking them where it is not clear."""

import os
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w

from curate.errors import UsageError
from curate.ingestion.checks.objections import Objection
from curate.ingestion.config import LAYOUT_SETTINGS, Config
from curate.ingestion.discovery.entry import Entry, identity
from curate.text import counted, listed, sentence

_EXAMPLES = 4

_EXPLANATIONS = {
    "masks": "The raters' masks. {case}, {rater} and the other fields stand for text within one folder or file name.",
    "images": "The images that the masks were drawn on.",
    "references": "Gold masks, which score the others and never vote.",
    "candidates": "Models' or trainees' masks, which are scored and never vote.",
    "ignore": "Files and folders to leave out.",
    "segments": "What the names of the segments within a file say.",
    "anonymous": "The raters' names mean nothing, so the readers of each object are numbered from 1.",
    "labels": "Tables that name the label values.",
    "trust": "Checks that are skipped. With this line the files are read as they stand, despite the question above.",
    "structures": "Each structure, and the names, values or colours that make it.",
    "raters": 'The role of a rater is "rater", "reference", "candidate", or "none" to leave the masks out.',
}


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
    for column, title in (("patient", "Patients"), ("split", "Splits")):
        if values := {str(entry.extra[column]) for entry in voting if entry.extra.get(column) is not None}:
            rows.append((title, _some(values)))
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


class UnclearLayout(UsageError):
    """The files do not decide how a folder is to be read."""

    def __init__(self, message: str, config: str = "", readings: Sequence[Config] = ()) -> None:
        super().__init__(message)
        self.config = config
        """The text of a commented config file for the likeliest reading."""
        self.readings = readings
        """The likeliest reading, and then the others."""


def answered(config: Config, objections: Sequence[Objection]) -> Config:
    """Return the config with the likeliest answer to each objection."""
    settings = dict(config.settings)
    for objection in objections:
        settings = _merged(settings, objection.remedy)
    return Config.of_settings(settings)


def question(folder: Path, objections: Sequence[Objection], readings: Sequence[Config], overview: str) -> UnclearLayout:
    """Return the error that asks about a folder. The first reading is the likeliest."""
    objections = [replace(one, text=one.text.replace(f"{folder}{os.sep}", "")) for one in objections]
    lines = [
        *_comment(f"How to read {folder}. Give this file to --config. docs/reference/input.md explains the settings."),
        "#",
    ]
    for objection in objections:
        lines += _comment(f"QUESTION: {sentence(objection.text)}. {objection.otherwise}")
    lines += _comment("The settings below are the likeliest answer, and work as they stand.")
    likeliest, *others = readings
    plain_settings = {key: value for key, value in likeliest.settings.items() if not isinstance(value, dict)}
    tables = {key: value for key, value in likeliest.settings.items() if isinstance(value, dict)}
    lines += _explained(plain_settings)
    for other in others:
        keys = [key for key in LAYOUT_SETTINGS if other.settings.get(key) != likeliest.settings.get(key)]
        changed = {key: other.settings.get(key, []) for key in keys}
        if changed:
            lines += ["", "# Another answer. To give it, put these lines in place of those of the same names above."]
            lines += [f"# {line}" for line in tomli_w.dumps(changed).splitlines()]
    lines += _explained(tables)
    doubts = "; ".join(objection.text for objection in objections)
    table = overview.replace(f"{folder}{os.sep}", "")
    message = f"The layout of {folder} is not clear: {doubts}. The likeliest reading is:\n{table}"
    return UnclearLayout(message, "\n".join(lines) + "\n", readings)


def _explained(settings: Mapping[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        yield from ("", *_comment(_EXPLANATIONS.get(key, "")), tomli_w.dumps({key: value}).rstrip())


def _comment(text: str) -> list[str]:
    """Return a text as lines of a comment. Names come from users' files, and must not end the comment."""
    printable = "".join(char if char.isprintable() else "?" for char in text)
    return textwrap.wrap(printable, 118, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def _merged(settings: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(settings)
    for key, value in more.items():
        old = merged.get(key)
        if isinstance(value, dict) and isinstance(old, dict):
            value = _merged(old, value)
        elif isinstance(value, list) and value and old:
            value = list(dict.fromkeys([*(old if isinstance(old, list) else [old]), *value]))
        merged[key] = value
    return merged
