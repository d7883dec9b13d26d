"""The config file: patterns, reading options, and how structures are named, for everyone and for each rater."""

import difflib
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import tomli_w

from curate.errors import UsageError
from curate.ingestion.discovery.patterns import checked_text
from curate.ingestion.options import OBJECTS, PATTERNS, READING
from curate.ingestion.text_files import read_text
from curate.manifest.splits import Split
from curate.model import Role
from curate.text import compact, composed, listed, plain

NO_ROLE = "none"
"""The role of a rater whose masks are left out."""

CHECKS = ("images", "overlap")
"""The checks of the layout that `trust` can skip."""

SEGMENT_FIELDS = ("structure", "rater", "part", "read")

LAYOUT_SETTINGS = (*PATTERNS, "segments", "anonymous", "labels", "trust")
"""The top-level settings that say what the files are, which a plan carries from one ingest to the next."""

_SHARED = ("structures", "drop", "keep", *READING)
"""The settings that can stand at the top level and under a rater."""

_TOP_LEVEL = (*OBJECTS, *LAYOUT_SETTINGS, "raters", "splits", *_SHARED)
_SWITCHES = ("anonymous", "instances", "invert", "resample", "voxel_order")
_OF_A_RATER = ("name", "role", *_SHARED)


@dataclass(frozen=True)
class Selector:
    """A name, label value or colour as files have it; `*` stands for any text."""

    text: str

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        return re.compile(".*".join(map(re.escape, plain(self.text).split("*"))), re.DOTALL)

    def picks(self, aliases: Collection[str]) -> bool:
        """Whether it names a segment that goes by these aliases."""
        return any(self._expression.fullmatch(alias) or compact(alias) == compact(self.text) for alias in aliases)


@dataclass(frozen=True)
class Section:
    """What the file says of everyone, or of one rater."""

    structures: Mapping[str, tuple[Selector, ...]] = field(default_factory=dict)
    drop: tuple[Selector, ...] = ()
    keep: tuple[Selector, ...] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    """The rater's name in the manifest, if it is not the one in the files."""
    role: str = ""
    """The value of a Role, or NO_ROLE. It is empty if the config leaves it open."""


@dataclass(frozen=True)
class Config:
    """The content of a config file."""

    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    everyone: Section = field(default_factory=Section)
    raters: Mapping[str, Section] = field(default_factory=dict)
    segments: tuple[str, ...] = ()
    """Patterns for the names of the segments within a file, such as `{structure}_{rater}`."""
    anonymous: bool = False
    """Whether the raters' names mean nothing, so that the readers of each object are numbered."""
    labels: tuple[str, ...] = ()
    """The paths of tables that name label values."""
    trust: tuple[str, ...] = ()
    """The checks to skip."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The same as TOML values, from which the other fields were read."""
    instances: bool | None = None
    absent: Sequence[str] = ()
    not_annotated: Sequence[str] = ()
    splits: Mapping[str, Split] = field(default_factory=dict)
    """The split that each of the user's own words stands for, by its plain spelling."""

    def of(self, rater: str) -> Section:
        """Return a rater's section. Letter case counts only where the file itself tells two raters apart by it."""
        if rater in self.raters:
            return self.raters[rater]
        alike = (section for name, section in self.raters.items() if plain(name) == plain(rater))
        return next(alike, _EMPTY_SECTION)

    def renamed(self, rater: str) -> str:
        """Return a rater's name in the manifest."""
        return self.of(rater).name or rater

    def reading_of(self, rater: str) -> dict[str, Any]:
        """Return the options with which a rater's masks are read."""
        return {**self.everyone.reading, **self.of(rater).reading}

    def changed(self, **settings: Any) -> Config:
        """Return this config with some top-level settings replaced. An empty value removes a setting."""
        merged = {**self.settings, **settings}
        return Config.of_settings({key: value for key, value in merged.items() if value not in ([], {}, None)})

    def with_roles(self, roles: Mapping[str, str]) -> Config:
        """Return this config with a role for each of these raters who has none yet."""
        raters = dict(self.settings.get("raters", {}))
        names = {plain(name): name for name in raters}
        for rater, role in sorted(roles.items()):
            name = rater if rater in raters else names.get(plain(rater), rater)
            raters[name] = {"role": role, **raters.get(name, {})}
        return self.changed(raters=raters)

    def to_toml(self) -> str:
        """Return the text of a config file that says the same."""
        return tomli_w.dumps(self.settings)

    @staticmethod
    def of_settings(given: Mapping[str, Any]) -> Config:
        """Check the values of a config file, and read them."""
        top = _settings(dict(given), _TOP_LEVEL, "the top level")
        raters = {
            composed(name): _settings(table, _OF_A_RATER, f"[raters.{name}]")
            for name, table in _table(top.get("raters", {}), "[raters]").items()
        }
        trust = [text.lower() for text in _texts(top.get("trust", []), "trust")]
        if unknown := set(trust) - set(CHECKS):
            raise UsageError(f"trust can list the checks {listed(CHECKS)}, but not {listed(unknown)}.")
        return Config(
            patterns={kind: _texts(top.get(kind, []), kind) for kind in PATTERNS},
            everyone=_section(top),
            instances=top.get("instances"),
            absent=_texts(top.get("absent", []), "absent"),
            not_annotated=_texts(top.get("not_annotated", []), "not_annotated"),
            raters={name: _section(settings) for name, settings in raters.items()},
            segments=tuple(checked_text(text, SEGMENT_FIELDS) for text in _texts(top.get("segments", []), "segments")),
            anonymous=top.get("anonymous", False),
            splits={
                plain(word): Split(split)
                for split, words in _settings(top.get("splits", {}), list(Split), "[splits]").items()
                for word in _texts(words, split)
            },
            labels=tuple(_texts(top.get("labels", []), "labels")),
            trust=tuple(trust),
            settings=top | {"raters": raters} if raters else top,
        )

    @staticmethod
    def read(path: Path) -> Config:
        """Read a config file."""
        return Config.parse(read_text(path, "Save it with the encoding UTF-8."), str(path))

    @staticmethod
    def parse(text: str, path: str) -> Config:
        """Read the text of a config file. Errors start with `path`."""
        try:
            return Config.of_settings(tomllib.loads(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(
                f'{path}: it is not valid TOML: {error}. Write lines such as liver = ["Leber", 1], with text in '
                "straight quotes, / in paths, and true or false in lower case."
            ) from error
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error


_EMPTY_SECTION = Section()


def _section(settings: Mapping[str, Any]) -> Section:
    structures = {}
    for name, sources in _table(settings.get("structures", {}), "[structures]").items():
        if name.lower() in (*PATTERNS, *_SHARED, *OBJECTS):
            raise UsageError(f"'{name}' stands under [structures], where it would name a structure. Move it above.")
        if not name.strip() or name.isdecimal():
            raise UsageError(f"under [structures] the name goes on the left, as in liver = 1; '{name}' is no name.")
        structures[composed(name.strip())] = _selectors(sources, name)
    names = _texts(settings.get("name", ""), "name")
    if len(names) != 1:
        raise UsageError('name must be one text, as in name = "rater-1".')
    role = str(settings.get("role", "")).lower()
    roles = [*(one.value for one in Role if not (one.is_pooled or one.is_fused)), NO_ROLE]
    if role and role not in roles:
        raise UsageError(f'role must be one of {", ".join(roles)}, not "{role}".')
    return Section(
        structures,
        _selectors(settings.get("drop", []), "drop"),
        _selectors(settings.get("keep", []), "keep"),
        _reading(settings),
        names[0],
        role,
    )


def _reading(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a section's reading options as the adapters take them, or say which value is wrong."""
    options = {name: settings[name] for name in READING if name in settings}
    if "outlines" in options:
        options["outlines"] = str(options["outlines"]).lower()
        if options["outlines"] not in ("fill", "keep"):
            raise UsageError(f'outlines must be "fill" or "keep", not "{options["outlines"]}".')
    threshold = options.get("threshold", 1)
    if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 < threshold < float("inf"):
        raise UsageError(f"threshold must be a number above 0, such as 0.5, not {threshold!r}.")
    return options


def _table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a section, with its name in single square brackets on a line of its own.")
    return value


def _settings(value: Any, known: Sequence[str], where: str) -> dict[str, Any]:
    """Return a section's settings with their keys in lower case, having checked that all are `known`."""
    settings = {}
    for key, setting in _table(value, where).items():
        if key.lower() not in known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            advice = f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(known)}."
            raise UsageError(f"'{key}' is not a setting of {where}. {advice}")
        if key.lower() in settings:
            raise UsageError(f"'{key}' is set twice in {where}. Keep one.")
        if key.lower() in _SWITCHES and not isinstance(setting, bool):
            raise UsageError(f"{key} must be true or false, without quotes, not {setting!r}.")
        settings[key.lower()] = setting
    return settings


def _texts(value: Any, name: str) -> list[str]:
    """Return a setting that may be one value or a list as a list of texts."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, bool) or not isinstance(item, str | int) for item in items):
        raise UsageError(f'{name} must be a text, a whole number or a list of them, as in ["Leber", 1], not {value!r}.')
    return [composed(str(item).strip()) for item in items]


def _selectors(value: Any, name: str) -> tuple[Selector, ...]:
    return tuple(map(Selector, _texts(value, name)))
