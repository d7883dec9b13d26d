"""What must not travel with a page that is mailed: paths always, and raters' names on request."""

import hashlib
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from curate.findings import Names
from curate.formats import formats
from curate.report.pictures import Picture
from curate.report.summary import Tables

if TYPE_CHECKING:
    from curate.auditing.cohort import Audit

RATER_COLUMNS = ("rater", "other_rater")
LABEL_COLUMNS = ("case", "structure")
"""The columns whose text may contain a rater's name, as `liver_smith` does."""
SHORTEST_TELLING_NAME = 3
"""A shorter name, like a number, is not looked for inside labels: case `a` has nothing to do with rater `a`."""


def without_paths(cause: str) -> str:
    """Return an error's text without the clauses that name a file.

    The whole clause goes, because a path may hold spaces and so its end cannot be found.
    """
    suffixes = "|".join(re.escape(suffix) for known in formats().values() for suffix in known.suffixes)
    path = re.compile(rf"[/\\]|({suffixes})\b", re.IGNORECASE)
    file_as_subject = re.compile(rf"^.*({suffixes})(?= (is|has) )", re.IGNORECASE)
    clauses = (file_as_subject.sub("the file", clause) for clause in cause.split(": "))
    return ": ".join(clause for clause in clauses if not path.search(clause))


def pseudonym_key(tables: Tables) -> dict[str, str]:
    """Return each rater's pseudonym. The same tables give the same key, but the page is not enough to repeat it."""
    cells = {cell for table in tables.values() for column in RATER_COLUMNS for cell in table.get(column, ())}
    raters = {cell for cell in cells if isinstance(cell, str)}
    secret = hashlib.sha256(tables["ratings"][:1000].to_csv().encode()).digest()
    shuffled = sorted(raters, key=lambda rater: hashlib.sha256(secret + rater.encode()).digest())
    prefix = "R"
    while any(re.fullmatch(rf"{prefix}\d+", rater, re.IGNORECASE) for rater in raters):
        prefix += "X"
    digits = len(str(len(raters)))
    return {rater: f"{prefix}{number:0{digits}}" for number, rater in enumerate(shuffled, 1)}


class Pseudonyms:
    """Spells all that a page shows without the real names of the raters in a key."""

    def __init__(self, key: Mapping[str, str]) -> None:
        self._key = key
        self._telling = {
            rater.lower(): pseudonym
            for rater, pseudonym in key.items()
            if len(rater) >= SHORTEST_TELLING_NAME and not rater.isdigit()
        }
        longest_first = sorted(self._telling, key=len, reverse=True)
        letter = r"[^\W\d_]"
        self._name = re.compile(
            f"(?<!{letter})(?:{'|'.join(map(re.escape, longest_first))})(?!{letter})", re.IGNORECASE
        )

    def rater(self, rater: str) -> str:
        """Return the rater's pseudonym. Somebody who is in no table, and so has none, is not named either."""
        return self._key.get(rater, "unrated")

    def label(self, text: str) -> str:
        """Return text that a user chose, such as the name of a case, with pseudonyms for the raters' names in it."""
        if not self._telling:
            return text
        return self._name.sub(lambda found: self._telling.get(found[0].lower(), "unrated"), text)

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
