"""The config file: patterns, reading options, and how structures are named, for everyone and for each rater."""

import difflib
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from curate.errors import UsageError
from curate.ingestion.options import PATTERNS, READING, checked_reading
from curate.ingestion.text_files import read_text
from curate.text import compact, composed, plain

_SHARED = ("structures", "drop", "keep", *READING)


@dataclass(frozen=True)
class Selector:
    """A name, label value or colour as files have it; `*` stands for any text."""

    text: str

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        return re.compile(".*".join(map(re.escape, plain(self.text).split("*"))), re.DOTALL)

    def picks(self, aliases: Collection[str]) -> bool:
        return any(self._expression.fullmatch(alias) or compact(alias) == compact(self.text) for alias in aliases)


@dataclass(frozen=True)
class Section:
    """What the file says of everyone, or of one rater."""

    structures: Mapping[str, tuple[Selector, ...]] = field(default_factory=dict)
    drop: tuple[Selector, ...] = ()
    keep: tuple[Selector, ...] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""


@dataclass(frozen=True)
class Config:
    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    everyone: Section = field(default_factory=Section)
    raters: Mapping[str, Section] = field(default_factory=dict)

    def of(self, rater: str) -> Section:
        """Letter case counts only where the file itself tells two raters apart by it."""
        alike = (section for name, section in self.raters.items() if plain(name) == plain(rater))
        return self.raters.get(rater) or next(alike, _NOTHING)

    def renamed(self, rater: str) -> str:
        return self.of(rater).name or rater

    @staticmethod
    def read(path: Path) -> Config:
        text = read_text(path, "Save it with the encoding UTF-8.")
        try:
            top = _settings(tomllib.loads(text), (*PATTERNS, "raters", *_SHARED), "the top level")
            raters = {
                composed(name): _section(_settings(table, ("name", *_SHARED), f"[raters.{name}]"))
                for name, table in _table(top.get("raters", {}), "[raters]").items()
            }
            return Config({kind: _texts(top.get(kind, []), kind) for kind in PATTERNS}, _section(top), raters)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(
                f'{path}: it is not valid TOML: {error}. Write lines such as liver = ["Leber", 1], with text in '
                "straight quotes, / in paths, and true or false in lower case."
            ) from error
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error


_NOTHING = Section()


def _section(settings: Mapping[str, Any]) -> Section:
    structures = {}
    for name, sources in _table(settings.get("structures", {}), "[structures]").items():
        if name.lower() in (*PATTERNS, *_SHARED):
            raise UsageError(f"'{name}' stands under [structures], where it would name a structure. Move it above.")
        if not name.strip() or name.isdecimal():
            raise UsageError(f"under [structures] the name goes on the left, as in liver = 1; '{name}' is no name.")
        structures[composed(name.strip())] = _selectors(sources, name)
    names = _texts(settings.get("name", ""), "name")
    if len(names) != 1:
        raise UsageError('name must be one text, as in name = "rater-1".')
    return Section(
        structures,
        _selectors(settings.get("drop", []), "drop"),
        _selectors(settings.get("keep", []), "keep"),
        checked_reading({name: settings[name] for name in READING if name in settings}),
        names[0],
    )


def _table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a section, with its name in single square brackets on a line of its own.")
    return value


def _settings(value: Any, known: Sequence[str], where: str) -> dict[str, Any]:
    settings = {}
    for key, setting in _table(value, where).items():
        if key.lower() not in known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            advice = f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(known)}."
            raise UsageError(f"'{key}' is not a setting of {where}. {advice}")
        if key.lower() in settings:
            raise UsageError(f"'{key}' is set twice in {where}. Keep one.")
        settings[key.lower()] = setting
    return settings


def _texts(value: Any, name: str) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, bool) or not isinstance(item, str | int) for item in items):
        raise UsageError(f'{name} must be a text, a whole number or a list of them, as in ["Leber", 1], not {value!r}.')
    return [composed(str(item).strip()) for item in items]


def _selectors(value: Any, name: str) -> tuple[Selector, ...]:
    return tuple(map(Selector, _texts(value, name)))
