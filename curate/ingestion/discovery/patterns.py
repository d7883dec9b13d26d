"""Patterns such as `{case}/{structure}_r{rater}.png`, and the fields that they read from a path."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from curate.errors import UsageError
from curate.formats import format_of
from curate.ingestion.discovery.words import ANATOMY, RATER, SIDE, TITLE, words
from curate.text import composed

FIELDS = ("case", "rater", "structure", "read", "slice")
type Fields = dict[str, str]

MAX_OPEN_PARTS = 12
_TOKEN = re.compile(r"(\{[^{}]*\}|\*\*/|\*+)")
_FIELD = re.compile(rf"\{{({'|'.join(FIELDS)})[2-9]?\}}")


@dataclass(frozen=True)
class Pattern:
    text: str
    """Relative to the data folder, with forward slashes."""

    @staticmethod
    def parse(given: str, root: Path, allowed: Collection[str] = FIELDS) -> Pattern:
        text = composed(given.strip().strip("'\"")).replace("\\", "/")
        text = re.sub(r"\{\s*(\w+)\s*\}", lambda field: "{" + field[1].lower() + "}", text)
        tokens = _TOKEN.split(text)
        for token in tokens[1::2]:
            if token[0] == "{" and not ((field := _FIELD.fullmatch(token)) and field[1] in allowed):
                choices = ", ".join(f"{{{name}}}" for name in allowed)
                raise UsageError(f"The pattern '{given}' cannot hold {token}. Use {choices}, or * for any text.")
        if not text or re.search("[{}]", "".join(tokens[::2])):
            raise UsageError(f"The pattern '{given}' is empty or has a lone brace. Write it like '{{case}}/image.png'.")
        if len(tokens) // 2 > MAX_OPEN_PARTS:
            raise UsageError(f"The pattern '{given}' has more than {MAX_OPEN_PARTS} fields and stars. Simplify it.")
        start = tokens[0].rfind("/") + 1
        return Pattern((_from_root(text[:start], root) / text[start:]).as_posix())

    @cached_property
    def suffix(self) -> str:
        """The suffix of a format that the pattern ends in, if any."""
        known = format_of(Path(self.text))
        return known[1] if known else ""

    @cached_property
    def fields(self) -> frozenset[str]:
        return frozenset(field[1] for field in _FIELD.finditer(self.text))

    @cached_property
    def literal(self) -> str:
        """Its fixed text. Of two patterns that fit a file, the one with more of it is meant."""
        return "/".join(self._tokens[::2])

    @cached_property
    def weight(self) -> int:
        return sum(map(str.isalnum, self.literal))

    @property
    def folder(self) -> str:
        """The fixed folder that it starts with."""
        return self._tokens[0].rpartition("/")[0]

    def readings(self, name: str, cases: Collection[str] = ()) -> list[Fields]:
        """The ways to split `name`, without its suffix, that its words and the known `cases` leave open."""
        if name.count("../") != self.text.count("../") or not (longest := self._greedy.fullmatch(name)):
            return []
        shortest = self._lazy.fullmatch(name)
        if shortest and shortest.groupdict() == longest.groupdict():
            return [_joined(longest.groupdict())]
        splits = [(_likelihood(fields, cases), fields) for fields in map(_joined, _splits(self._tokens, name, {}))]
        best = max(score for score, _ in splits)
        return sorted((fields for score, fields in splits if score == best), key=lambda one: len(one.get("rater", "")))

    @cached_property
    def _tokens(self) -> list[str]:
        return _TOKEN.split(self.text[: -len(self.suffix)] if self.suffix else self.text.removesuffix(".*"))

    @cached_property
    def _greedy(self) -> re.Pattern[str]:
        return self._compiled("")

    @cached_property
    def _lazy(self) -> re.Pattern[str]:
        return self._compiled("?")

    def _compiled(self, mode: str) -> re.Pattern[str]:
        parts = []
        for index, token in enumerate(self._tokens):
            if index % 2 == 0:
                parts.append(re.escape(token))
            elif token[0] != "{":
                parts.append(_span(token) + mode)
            elif token in self._tokens[:index]:
                parts.append(f"(?P={token[1:-1]})")
            else:
                parts.append(f"(?P<{token[1:-1]}>{_span(token)}{mode})")
        return re.compile("".join(parts))


def _from_root(folder: str, root: Path) -> PurePath:
    """A pattern's first folders may be absolute, or start where the user stands."""
    place = Path(folder).expanduser()
    if place.is_absolute() or (not (root / place).exists() and place.exists()):
        place = place.resolve()
    return PurePath(os.path.relpath(root / place, root))


def _span(token: str) -> str:
    if token.startswith("{slice"):
        return r"\d+"
    return "[^/]+" if token[0] == "{" else "(?:[^/]+/)*" if token == "**/" else "[^/]*" if token == "*" else ".*"


def _splits(tokens: Sequence[str], text: str, known: Fields) -> Iterator[Fields]:
    """Every way to read `text`, with the longest first fields first. Tokens are fixed and open in turn."""
    if not text.startswith(tokens[0]):
        return
    text = text[len(tokens[0]) :]
    if len(tokens) == 1:
        yield from () if text else (known,)
        return
    name = tokens[1][1:-1] if tokens[1][0] == "{" else ""
    for end in range(len(text), -1, -1):
        value = text[:end]
        if (
            text.startswith(tokens[2], end)
            and known.get(name, value) == value
            and re.fullmatch(_span(tokens[1]), value)
        ):
            yield from _splits(tokens[2:], text[end:], known | {name: value} if name else known)


def _joined(parts: Fields) -> Fields:
    """{case} and {case2} make one name."""
    fields: Fields = {}
    for part in sorted(parts):
        name = part.rstrip("23456789")
        fields[name] = f"{fields[name]}/{parts[part]}" if name in fields else parts[part]
    return fields


def _likelihood(fields: Fields, cases: Collection[str]) -> tuple[int, ...]:
    case, rater, structure = (fields.get(name, "") for name in ("case", "rater", "structure"))
    misplaced = len(words(rater) & (ANATOMY | SIDE - {"r"})) + len(words(f"{case} {structure}") & RATER)
    misplaced += (rater.lower() in TITLE) + (bool(structure) and re.split(r"[\W_]", case)[-1].lower() in ANATOMY)
    return case in cases and len(case), len(fields.get("slice", "")), -misplaced
