"""Writing the pattern of paths whose columns have their fields."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from curate.ingestion.discovery.vocabulary import ANATOMY, FILLER, IMAGE, MODALITY, RATER, SIDE, words_in
from curate.ingestion.inference.columns import Column, Table
from curate.ingestion.inference.locating import placeholder

_TOKEN = re.compile(r"\{\w+\}|[^\W_]+")
_SEPARATORS = "-_. "


@dataclass(frozen=True)
class WrittenPattern:
    """A pattern without its suffix, and the raters that it should find."""

    text: str
    raters: list[tuple[str, ...]]
    """For each path, the values of the rater's columns. There are none if all paths are by one rater."""


def written(table: Table, fields: Mapping[Column, str]) -> WrittenPattern:
    """Return the table's paths with a field in place of each column. Neighbours of one field become one name."""
    texts, columns = list(table.texts), list(table.columns)
    names = [fields[column] for column in columns]
    for place in reversed(range(len(columns))):
        before = texts[place]
        if place and names[place] == names[place - 1] and not re.search("[/{]", before):
            columns[place - 1] = columns[place - 1].joined(before, columns[place])
            del columns[place], names[place], texts[place]
        elif names[place] not in ("*", "part") and columns[place].values[0].isdecimal():
            label = _label(before)
            columns[place] = columns[place].after(label)
            texts[place] = before.removesuffix(label)
    parts = {name: list(dict.fromkeys(one for one, own in zip(columns, names) if own == name)) for name in names}
    marks = [name if name == "*" else placeholder(name, parts[name].index(one)) for one, name in zip(columns, names)]
    raters = list(zip(*(column.values for column in parts.get("rater", ()))))
    return WrittenPattern(Table(texts, columns).spelt(marks), raters)


def with_structure_field(pattern: str) -> str:
    """Return the pattern with {structure} for a structure that all paths name, so that the masks keep that name."""
    if "{structure" in pattern:
        return pattern
    start = min(pattern.rfind("/") + 1, max(0, pattern.find("{case")))
    tokens = [token for token in _TOKEN.finditer(pattern, start) if token[0].isalpha()]
    named = [token for token in tokens if words_in(token[0]) <= (ANATOMY | SIDE) - {"task", "class"}]
    organs = [token for token in named if words_in(token[0]) & ANATOMY]
    if not organs:
        return pattern
    first, end = organs[-1].span()
    for token in (*named, *reversed(named)):
        if token.start() == end + 1 and pattern[end] in _SEPARATORS:
            end = token.end()
        elif token.end() == first - 1 and pattern[first - 1] in _SEPARATORS:
            first = token.start()
    return f"{pattern[:first]}{{structure}}{pattern[end:]}"


def with_rater_field(pattern: str) -> str:
    """Return a pattern that fits one rater only with {rater} in place of that rater's name, if one can be told."""
    if "{rater" in pattern:
        return pattern
    tokens = [token for token in _TOKEN.finditer(pattern) if token[0][0] != "{"]
    telling = [token for token in tokens if words_in(token[0]) - FILLER - MODALITY - IMAGE - ANATOMY - {"slice", "z"}]
    if not telling:
        return pattern
    case = pattern.find("{case")
    first = min(telling, key=lambda token: (not words_in(token[0]) & RATER, token.start() < case, token.start()))
    end = first.end()
    for token in tokens:
        if token.start() == end + 1 and pattern[end] in _SEPARATORS and (token in telling or token[0].isdecimal()):
            end = token.end()
    return f"{pattern[: first.start()]}{{rater}}{pattern[end:]}"


def _label(text: str) -> str:
    """Return the words at the end of a text that belong to the name of the number after them, as in rater-1."""
    tokens = list(_TOKEN.finditer(text, max(text.rfind("/"), text.rfind("}"), text.rfind("*")) + 1))
    named = [token for token in tokens if words_in(token[0]) & RATER] or tokens[-1:]
    if not named or words_in(named[-1][0]) & ANATOMY - {"task", "class"}:
        return ""
    return text[named[-1].start() :]
