"""Writing the pattern of paths whose columns are understood."""

import itertools
import re
from collections.abc import Mapping

from curate.ingestion.discovery.vocabulary import ANATOMY, FILLER, IMAGE, MODALITY, RATER, SIDE, words_in
from curate.ingestion.inference.cases import placeholder
from curate.ingestion.inference.columns import Column, Cut

_TOKEN = re.compile(r"\{\w+\}|[^\W_]+")


def spell(cut: Cut, fields: Mapping[Column, str], needs_rater: bool = True) -> tuple[str, list[str]]:
    """The pattern, and the rater that it should find in each path."""
    texts, columns = [str(text) for text in cut[::2]], [column for column in cut[1::2] if isinstance(column, Column)]
    names = [fields[column] for column in columns]
    for place in reversed(range(len(columns))):
        before = texts[place]
        if place and names[place] == names[place - 1] != "*" and not re.search("[/{]", before):
            columns[place - 1] = columns[place - 1].joined(before, columns[place])
            del columns[place], names[place], texts[place]
        elif names[place] != "*" and columns[place].values[0].isdecimal() and (label := _label(before)):
            columns[place] = columns[place].after(label)
            texts[place] = before.removesuffix(label)
    if "structure" not in names:
        texts = _with_structure(texts)
    parts: dict[str, list[Column]] = {
        name: list(dict.fromkeys(c for c, n in zip(columns, names) if n == name)) for name in names
    }
    marks = [
        "*" if name == "*" else placeholder(name, parts[name].index(column)) for column, name in zip(columns, names)
    ]
    pattern = "".join(itertools.chain(*itertools.zip_longest(texts, marks, fillvalue="")))
    if "rater" in parts or not needs_rater:
        return pattern, ["/".join(values) for values in zip(*(column.values for column in parts.get("rater", ())))]
    span = _lone_rater(pattern)
    return (pattern[: span[0]] + "{rater}" + pattern[span[1] :], [pattern[slice(*span)]]) if span else (pattern, [])


def _lone_rater(pattern: str) -> tuple[int, int] | None:
    """Where a pattern that fits one rater only has that rater's name."""
    tokens = [token for token in _TOKEN.finditer(pattern) if token[0][0] != "{"]
    own = [token for token in tokens if words_in(token[0]) - FILLER - MODALITY - IMAGE - ANATOMY - {"slice", "z"}]
    if not own:
        return None
    case = pattern.find("{case")
    first = min(own, key=lambda token: (not words_in(token[0]) & RATER, token.start() < case, token.start()))
    end = first.end()
    for token in tokens:
        if token.start() == end + 1 and pattern[end] in "-_. " and (token in own or token[0].isdecimal()):
            end = token.end()
    return first.start(), end


def _label(text: str) -> str:
    """The words before a number that belong to its name, as in rater-1."""
    tokens = list(_TOKEN.finditer(text, max(text.rfind("/"), text.rfind("}")) + 1))
    named = [token for token in tokens if words_in(token[0]) & RATER] or tokens[-1:]
    return text[named[-1].start() :] if named and not words_in(named[-1][0]) & ANATOMY - {"task", "class"} else ""


def _with_structure(texts: list[str]) -> list[str]:
    """A structure that all paths name after their case, or in their last part, is still their structure."""
    whole = "\0".join(texts)
    start = min(whole.rfind("/") + 1, whole.find("{case") if "{case" in whole else 0)
    tokens = [token for token in _TOKEN.finditer(whole, start) if token[0][0] != "{" and words_in(token[0])]
    named = [
        token for token in tokens if words_in(token[0]) <= (ANATOMY | SIDE) - {"task", "class"} and token[0].isalpha()
    ]
    runs = [token for token in named if words_in(token[0]) & ANATOMY]
    if not runs:
        return texts
    first, end = runs[-1].span()
    for token in (*named, *reversed(named)):
        if token.start() == end + 1 and whole[end] in "-_. ":
            end = token.end()
        elif token.end() == first - 1 and whole[first - 1] in "-_. ":
            first = token.start()
    return f"{whole[:first]}{{structure}}{whole[end:]}".split("\0")
