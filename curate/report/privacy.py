"""What must not travel with a page that is mailed: paths always, and raters' names on request."""

import hashlib
import itertools
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from curate.findings import Names
from curate.formats import formats
from curate.model import Role
from curate.report.pictures import Picture
from curate.report.summary import Tables
from curate.text import composed

if TYPE_CHECKING:
    from curate.auditing.cohort import Audit

RATER_COLUMNS = ("rater", "other_rater", "candidate")
"""The columns that name people. A candidate may be a trainee."""
LABEL_COLUMNS = ("case", "structure", "other_structure", "column", "value")
"""The columns whose text may contain a rater's name, as `liver_smith` does."""
_SHORTEST_NAME = 2
"""One letter, like a number, is not looked for inside labels: case `a` has nothing to do with rater `a`."""
_SHORTEST_INSIDE_A_WORD = 4
"""A shorter name, such as Li, is hidden only as a word of its own, since it is part of many others, such as liver."""
_TITLES = frozenset({"annotator", "dr", "expert", "md", "observer", "phd", "prof", "rater", "reader"})
"""Words in raters' names that name nobody."""
_SPELLED_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "æ": "ae"})
"""How letters are commonly written where file names may not hold them."""


def without_paths(cause: str) -> str:
    """Return an error's text without the clauses that name a file.

    The whole clause goes, because a path may hold spaces and so its end cannot be found.
    """
    suffixes = "|".join(re.escape(suffix) for known in formats().values() for suffix in known.suffixes)
    path = re.compile(rf"[/\\]|({suffixes})\b", re.IGNORECASE)
    file_as_subject = re.compile(rf"^.*({suffixes})(?= (is|has) )", re.IGNORECASE)
    clauses = (file_as_subject.sub("the file", clause) for clause in cause.split(": "))
    return ": ".join(clause for clause in clauses if not path.search(clause))


def pseudonym_key(
    tables: Tables, earlier: Mapping[str, str] | None = None, others: Collection[str] = ()
) -> dict[str, str]:
    """Return a pseudonym for each rater in the tables and each of the `others`. The `earlier` pseudonyms all stay.

    The same tables give the same key, but the page is not enough to repeat it.
    """
    key = dict(earlier or {})
    cells = {cell for table in tables.values() for column in RATER_COLUMNS for cell in table.get(column, ())}
    raters = {cell for cell in cells if isinstance(cell, str)} | set(others) | key.keys()
    secret = hashlib.sha256(tables["ratings"][:1000].to_csv().encode()).digest()
    newcomers = sorted(raters - key.keys(), key=lambda rater: hashlib.sha256(secret + rater.encode()).digest())
    prefix = "R"
    while any(re.fullmatch(rf"{prefix}\d+", rater, re.IGNORECASE) for rater in raters):
        prefix += "X"
    digits = len(str(len(raters)))
    numbered = (f"{prefix}{number:0{digits}}" for number in itertools.count(len(key) + 1))
    taken = set(key.values())
    return key | dict(zip(newcomers, (pseudonym for pseudonym in numbered if pseudonym not in taken)))


def _folded(text: str) -> str:
    """Return the text without letter case and accents."""
    return "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))


def _starts_word(text: str, index: int) -> bool:
    """Return whether one word ends, or another begins, before this character, as in `boost_Li` and `boostLi`."""
    if index in (0, len(text)):
        return True
    before, after = text[index - 1], text[index]
    if not (before.isalpha() and after.isalpha()):
        return True
    # In `DRLi`, the last capital begins a word.
    return after.isupper() and (before.islower() or text[index + 1 : index + 2].islower())


def _spellings(rater: str) -> set[str]:
    """Return what gives a rater away inside another name: their whole name, and each word of it."""
    rater = composed(rater)
    starts = [index for index in range(len(rater) + 1) if _starts_word(rater, index)]
    words = [rater[start:end] for start, end in itertools.pairwise(starts)]
    names = {rater, *re.findall(r"[^\W\d_]+", rater), *words}
    spellings = {_folded(text) for name in names for text in (name, name.lower().translate(_SPELLED_OUT))}
    return {text for text in spellings - _TITLES if len(text) >= _SHORTEST_NAME and any(map(str.isalpha, text))}


class Pseudonyms:
    """Spells all that a page shows without the real names of the raters in a key."""

    def __init__(self, key: Mapping[str, str]) -> None:
        self._key = key
        self._replacements: dict[str, str] = {}
        for rater, pseudonym in key.items():
            for spelling in _spellings(rater):
                # A word that several raters' names share stands for none of them.
                self._replacements[spelling] = "rater" if spelling in self._replacements else pseudonym
        self._longest_first = sorted(self._replacements, key=lambda spelling: (-len(spelling), spelling))
        self._labels: dict[str, str] = {}
        self._shown: set[str] = set()

    def rater(self, rater: str) -> str:
        """Return the rater's pseudonym. Somebody who is in no table, and so has none, is not named either."""
        return self._key.get(rater, "unrated")

    def label(self, text: str) -> str:
        """Return text that a user chose, such as the name of a case, with pseudonyms for the raters' names in it.

        Different texts stay different.
        """
        if text not in self._labels:
            hidden = self._without_names(composed(text))
            candidates = itertools.chain([hidden], (f"{hidden} ({number})" for number in itertools.count(2)))
            self._labels[text] = next(label for label in candidates if label not in self._shown)
            self._shown.add(self._labels[text])
        return self._labels[text]

    def _without_names(self, text: str) -> str:
        folded = [_folded(char) for char in text]
        # Folding may change the length, so each folded character is traced back to its place in the text.
        places = [index for index, chars in enumerate(folded) for _ in chars]
        searched = "".join(folded)
        shown: list[str] = list(text)
        hidden: set[int] = set()
        for spelling in (spelling for spelling in self._longest_first if spelling in searched):
            for found in re.finditer(re.escape(spelling), searched):
                start, end = places[found.start()], places[found.end() - 1] + 1
                is_word = _starts_word(text, start) and _starts_word(text, end)
                # Scripts without capitals, such as Chinese, need not mark where words end.
                is_telling = len(spelling) >= _SHORTEST_INSIDE_A_WORD or spelling == spelling.upper()
                if (is_word or is_telling) and hidden.isdisjoint(range(start, end)):
                    shown[start:end] = [self._replacements[spelling], *[""] * (end - start - 1)]
                    hidden.update(range(start, end))
        return "".join(shown)

    @property
    def names(self) -> Names:
        """The spelling with which findings are put into words."""
        return Names(self.rater, self.label)

    def tables(self, audit: Audit) -> Tables:
        """Return the audit's tables with pseudonyms in their columns of names, and their sentences worded anew."""
        spellings = dict.fromkeys(RATER_COLUMNS, self.rater) | dict.fromkeys(LABEL_COLUMNS, self.label)
        tables = {}
        for name, table in audit.worded(self.names).items():
            tables[name] = table.copy()
            for column in table.columns.intersection(list(spellings)):
                spelled = {cell: spellings[column](cell) for cell in table[column].dropna().unique()}
                tables[name][column] = table[column].map(spelled).astype("string")
            if "role" in table:
                # The name of a consensus is its method's.
                is_person = (table["name"].notna() & ~table["role"].isin([Role.CONSENSUS])).to_numpy()
                tables[name].loc[is_person, "name"] = table["name"][is_person].map(self.rater)
        # The cause of a failure is an error's own text, which may name a rater who is in no table.
        findings = tables["findings"]
        findings.loc[findings["kind"] == "failed", "message"] = ""
        return tables

    def picture(self, picture: Picture) -> Picture:
        """Return the picture under pseudonyms. A level of pooled votes is not a person, and keeps its name."""
        return {
            **picture,
            "case": self.label(picture["case"]),
            "structure": self.label(picture["structure"]),
            "channels": [{**channel, "name": self.label(channel["name"])} for channel in picture["channels"]],
            "raters": [
                rater if rater["pooled"] else {**rater, "name": self.rater(rater["name"])}
                for rater in picture["raters"]
            ],
        }
