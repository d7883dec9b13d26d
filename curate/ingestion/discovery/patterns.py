"""Patterns such as `{case}/{structure}_r{rater}.png`, and the fields that they read from a path."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from curate.errors import UsageError
from curate.formats import format_of
from curate.ingestion.discovery.vocabulary import ANATOMY, RATER, SIDE, TITLE, words_in
from curate.text import composed

FIELDS = ("case", "rater", "structure", "part", "read", "slice", "channel", "split", "patient")
"""The fields that a pattern of masks may hold."""

IMAGE_FIELDS = ("case", "channel", "slice", "split", "patient")

MAX_OPEN_PARTS = 12
"""The most fields and stars in a pattern. The ways to split a name grow exponentially with their number."""

type Fields = dict[str, str]
"""The text that each field of a pattern matched."""

WORD_BOUNDARY = re.compile(r"(?<=[^\W\d_])(?=\d)|(?<=\d)(?=[^\W\d_])|(?<=[a-z])(?=[A-Z])")
"""Where two words meet without a separator, as in `liver2` and `liverAB`."""

_OPEN_PART = re.compile(r"(\{[^{}]*\}|\*\*/|\*+)")
_FIELD = re.compile(r"\{([a-z]+)[2-9]?\}")
_STARS = {"*": "[^/]*", "**/": "(?:[^/]+/)*"}


@dataclass(frozen=True)
class Pattern:
    """A path in which fields and stars stand for text."""

    text: str
    """The path from the data folder, with forward slashes."""

    @staticmethod
    def parse(given: str, root: Path, allowed: Collection[str] = FIELDS) -> Pattern:
        """Return the pattern that a user typed, whatever its quotes, slashes and capitals, or say what is wrong."""
        text = checked_text(given, allowed).replace("\\", "/")
        fixed_start = _OPEN_PART.split(text)[0]
        folder_end = fixed_start.rfind("/") + 1
        return Pattern((_from_root(text[:folder_end], root) / text[folder_end:]).as_posix())

    @cached_property
    def suffix(self) -> str:
        """The suffix of the format that the pattern ends in, if any."""
        known = format_of(Path(self.text))
        return known[1] if known else ""

    @cached_property
    def fields(self) -> frozenset[str]:
        """The names of its fields."""
        return frozenset(_FIELD.findall(self.text))

    @cached_property
    def literal(self) -> str:
        """Its fixed texts, with a slash between them."""
        return "/".join(self._tokens[::2])

    @cached_property
    def weight(self) -> int:
        """How many fixed letters and digits it has. Of two patterns that fit a file, the heavier one is meant."""
        return sum(map(str.isalnum, self.literal))

    @cached_property
    def last_text(self) -> str:
        """Its last fixed text, which names a rater or a channel without a field: `first` in `{case}/first.png`."""
        parts = (re.sub(r"^[\W_]+|[\W_]+$", "", part) for part in reversed(self.literal.split("/")))
        return next(filter(None, parts), "rater")

    @property
    def folder(self) -> str:
        """The fixed folder that it starts with."""
        return self._tokens[0].rpartition("/")[0]

    def fits(self, name: str) -> bool:
        """Whether it matches a name that has no suffix. No star reaches out of the data folder."""
        return name.count("../") == self.text.count("../") and self._greedy.fullmatch(name) is not None

    def parses(self, name: str, cases: Collection[str] = ()) -> list[Fields]:
        """Return the ways to split a name without its suffix that its words and the known `cases` leave open.

        The split with the shortest rater comes first.
        """
        longest = self._greedy.fullmatch(name)
        if not longest or name.count("../") != self.text.count("../"):
            return []
        shortest = self._lazy.fullmatch(name)
        if shortest and shortest.groupdict() == longest.groupdict():
            return [_joined(longest.groupdict())]
        ways = list(_splits(self._tokens, name, {}))
        splits = [_joined(parts) for parts in [way for way in ways if self._splits_words(way)] or ways]
        scores = [_plausibility(fields, cases) for fields in splits]
        best = max(scores)
        likeliest = [fields for fields, score in zip(splits, scores) if score == best]
        return sorted(likeliest, key=lambda fields: len(fields.get("rater", "")))

    def _splits_words(self, parts: Fields) -> bool:
        """Whether fields with nothing between them, as in `{structure}{rater}`, meet where a word or number ends."""
        pairs = re.findall(r"\{(\w+)\}(?=\{(\w+)\})", self.text)
        return all(WORD_BOUNDARY.search(parts[first][-1] + parts[second][0]) for first, second in pairs)

    @cached_property
    def _tokens(self) -> list[str]:
        """Fixed texts and open parts in turn, without the suffix."""
        return _OPEN_PART.split(self.text[: -len(self.suffix)] if self.suffix else self.text.removesuffix(".*"))

    @cached_property
    def _greedy(self) -> re.Pattern[str]:
        return self._compiled("")

    @cached_property
    def _lazy(self) -> re.Pattern[str]:
        return self._compiled("?")

    def _compiled(self, laziness: str) -> re.Pattern[str]:
        parts = []
        for index, token in enumerate(self._tokens):
            if index % 2 == 0:
                parts.append(re.escape(token))
            elif token[0] != "{":
                parts.append(_expression(token) + laziness)
            elif token in self._tokens[:index]:
                parts.append(f"(?P={token[1:-1]})")
            else:
                parts.append(f"(?P<{token[1:-1]}>{_expression(token)}{laziness})")
        return re.compile("".join(parts))


ANY_DICOM = Pattern("**/*.dcm")
"""Takes every segmentation that its format's own layout describes."""


def checked_text(given: str, allowed: Collection[str]) -> str:
    """Return a pattern's text without quotes and with its fields in lower case, having checked those fields."""
    text = composed(given.strip().strip("'\""))
    text = re.sub(r"\{\s*(\w+)\s*\}", lambda field: "{" + field[1].lower() + "}", text)
    tokens = _OPEN_PART.split(text)
    fixed_texts, open_parts = tokens[::2], tokens[1::2]
    for token in open_parts:
        field = _FIELD.fullmatch(token)
        if token[0] == "{" and not (field and field[1] in allowed):
            choices = ", ".join(f"{{{name}}}" for name in allowed)
            raise UsageError(f"The pattern '{given}' cannot hold {token}. Use {choices}, or * for any text.")
    if not text or re.search("[{}]", "".join(fixed_texts)):
        raise UsageError(f"The pattern '{given}' is empty or has a lone brace. Write it like '{{case}}/image.png'.")
    if len(open_parts) > MAX_OPEN_PARTS:
        raise UsageError(f"The pattern '{given}' has more than {MAX_OPEN_PARTS} fields and stars. Simplify it.")
    return text


def _from_root(folder: str, root: Path) -> PurePath:
    """Return a pattern's first folders as a path from `root`. They may be absolute, or start where the user stands."""
    place = Path(folder).expanduser()
    if place.is_absolute() or (not (root / place).exists() and place.exists()):
        place = place.resolve()
    return PurePath(os.path.relpath(root / place, root))


def _expression(open_part: str) -> str:
    """Return the regular expression of a field or a star."""
    if open_part.startswith("{slice"):
        return r"\d+"
    if open_part[0] == "{":
        return "[^/]+"
    return _STARS.get(open_part, ".*")


def _splits(tokens: Sequence[str], text: str, known: Fields) -> Iterator[Fields]:
    """Yield every way to match `text`, with the longest first fields first. Tokens are fixed and open in turn."""
    if not text.startswith(tokens[0]):
        return
    text = text[len(tokens[0]) :]
    if len(tokens) == 1:
        if not text:
            yield known
        return
    open_part, next_fixed = tokens[1:3]
    name = open_part[1:-1] if open_part[0] == "{" else ""
    for end in range(len(text), -1, -1):
        value = text[:end]
        if not text.startswith(next_fixed, end) or known.get(name, value) != value:
            continue
        if re.fullmatch(_expression(open_part), value):
            yield from _splits(tokens[2:], text[end:], known | {name: value} if name else known)


def _joined(parts: Fields) -> Fields:
    """Return the fields with {case} and {case2}, and the like, joined into one name."""
    fields: Fields = {}
    for part in sorted(parts):
        name = part.rstrip("23456789")
        fields[name] = f"{fields[name]}/{parts[part]}" if name in fields else parts[part]
    return fields


def _plausibility(fields: Fields, cases: Collection[str]) -> tuple[int, ...]:
    """Return a sort key that prefers a known case, then a whole slice number, then words in the fields they suit."""
    case, rater, structure = (fields.get(name, "") for name in ("case", "rater", "structure"))
    # A lone "r" is a rater more often than it is the right side.
    misplaced = len(words_in(rater) & (ANATOMY | SIDE - {"r"})) + len(words_in(f"{case} {structure}") & RATER)
    if rater.lower() in TITLE:
        misplaced += 1
    if structure and re.split(r"[\W_]", case)[-1].lower() in ANATOMY:
        misplaced += 1
    known_length = len(case) if case in cases else 0
    return known_length, len(fields.get("slice", "")), -misplaced
