"""What must not travel with a mailed report: paths always, and raters' names on request."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from curate.formats import formats
from curate.report.summary import Tables
from curate.text import joined, renamed

RATER_COLUMNS = ("rater", "other_rater")
TEXT_COLUMNS = ("case", "structure", "message", "reason", "why_null")
MENTION = r"[Rr]ater '[A-Z]+\d+'"
MENTIONS = re.compile(f"{MENTION}(?:(?:, | and ){MENTION})+")


def without_paths(message: str) -> str:
    """A message less each of its clauses that names a file: a path may hold spaces, so its end cannot be found."""
    suffixes = "|".join(re.escape(suffix) for found in formats().values() for suffix in found.suffixes)
    path = re.compile(rf"[/\\]|({suffixes})\b", re.IGNORECASE)
    subject = re.compile(rf"^.*({suffixes})(?= (is|has) )", re.IGNORECASE)
    clauses = (subject.sub("the file", clause) for clause in message.split(": "))
    return ": ".join(clause for clause in clauses if not path.search(clause))


def pseudonym_key(tables: Tables) -> dict[str, str]:
    """Each rater's pseudonym. The same tables give the same key, but nothing in the page is enough to repeat it."""
    names = {name for table in tables.values() for column in RATER_COLUMNS for name in table.get(column, ())}
    names = {name for name in names if isinstance(name, str)}
    secret = hashlib.sha256(tables["ratings"][:1000].to_csv().encode()).digest()
    shuffled = sorted(names, key=lambda name: hashlib.sha256(secret + name.encode()).digest())
    prefix = "R"
    while any(re.fullmatch(rf"{prefix}\d+", name, re.IGNORECASE) for name in names):
        prefix += "X"
    return {name: f"{prefix}{number:0{len(str(len(names)))}}" for number, name in enumerate(shuffled, 1)}


def disguised(
    tables: Tables, pictures: Sequence[Mapping[str, Any]], settings: Mapping[str, str]
) -> tuple[Tables, list[dict[str, Any]], dict[str, str]]:
    """All that the page shows, under pseudonyms."""
    key = pseudonym_key(tables)
    labels = {label for table in tables.values() for column in ("case", "structure") for label in table.get(column, ())}
    hide = _hider(key, [*map(str, labels), *settings.values()])
    hidden = {}
    for name, table in tables.items():
        changes = {column: table[column].map(key).astype("string") for column in RATER_COLUMNS if column in table}
        for column in table.columns.intersection(TEXT_COLUMNS):
            changes[column] = table[column].map({text: hide(text) for text in table[column].dropna().unique()})
            changes[column] = changes[column].astype("string")
        hidden[name] = table.assign(**changes)
    # A failure is free text, which may name a rater who is in no table.
    hidden["findings"].loc[hidden["findings"]["kind"] == "failed", "message"] = ""
    return (
        hidden,
        [
            {
                **picture,
                "case": hide(picture["case"]),
                "structure": hide(picture["structure"]),
                "raters": [
                    rater if rater["pooled"] else {**rater, "name": key.get(rater["name"], "unrated")}
                    for rater in picture["raters"]
                ],
            }
            for picture in pictures
        ],
        {name: hide(value) for name, value in settings.items()},
    )


def _hider(key: Mapping[str, str], labels: Iterable[str]) -> Callable[[str], str]:
    """Replaces names where a sentence mentions a rater, and where they are part of a label such as `liver_smith`."""
    # Case 1 has nothing to do with rater 1, nor case a with rater a.
    telling = {name.lower(): alias for name, alias in key.items() if len(name) > 2 and not name.isdigit()}
    words = "|".join(map(re.escape, sorted(telling, key=len, reverse=True))) or "(?!)"
    word = re.compile(rf"(?<![^\W\d_])(?:{words})(?![^\W\d_])", re.IGNORECASE)
    embedded = {found.lower() for label in labels for found in word.findall(label)} & telling.keys()

    def hide(text: str) -> str:
        text = MENTIONS.sub(_in_order, renamed(text, key))
        return word.sub(lambda found: telling[name] if (name := found[0].lower()) in embedded else found[0], text)

    return hide


def _in_order(mentions: re.Match[str]) -> str:
    """A list of raters would otherwise keep the order of their real names."""
    ordered = joined(sorted("r" + mention[1:] for mention in re.findall(MENTION, mentions[0])))
    return mentions[0][0] + ordered[1:]
