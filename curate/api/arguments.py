"""From the keyword arguments that users type to the settings of a job."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar

from curate.errors import UsageError

type Where = str | os.PathLike[str]
Settings = TypeVar("Settings")

_SWITCHES = "invert resample split keep_gaps ignore_empty probabilities keep_faulty pseudonyms pictures"
_NOT_TEXT = (
    dict.fromkeys(_SWITCHES.split(), "True or False")
    | dict.fromkeys(("jobs", "raters", "threshold"), "a number")
    | {"parameters": "a mapping"}
)


class Running(TypedDict, total=False):
    jobs: int | None
    scheduler: Any
    """A Dask client, or its scheduler's address."""


class Reading(TypedDict, total=False):
    invert: bool | None
    outlines: Literal["fill", "keep"] | None
    threshold: float | None
    resample: bool


class Ingesting(Reading, Running, total=False):
    masks: str | Sequence[str]
    images: str | Sequence[str]
    references: str | Sequence[str]
    ignore: str | Sequence[str]
    table: Where | None
    config: Where | None


class Writing(TypedDict, total=False):
    format: str | None
    split: bool
    priority: str | Sequence[str]


class Voting(Running, total=False):
    keep_gaps: bool
    ignore_empty: bool
    seed: int


class Fusing(Writing, Voting, total=False):
    method: str
    parameters: Mapping[str, Any]
    model: Where | None
    probabilities: bool
    keep_faulty: bool


class Auditing(Voting, total=False):
    pseudonyms: bool
    pictures: bool


class Comparing(Voting, total=False):
    methods: str | Sequence[str]
    raters: int | None
    protocol: Literal["raters", "classifier"]


class Exporting(Writing, Running, total=False):
    pass


class Converting(Reading, Writing, total=False):
    pass


class Everything(Ingesting, Fusing, Auditing, total=False):
    pass


class Arguments:
    """One call's keyword arguments, checked against those that the function takes."""

    def __init__(self, given: Mapping[str, Any], known: type) -> None:
        names = list(known.__annotations__)
        for name in given.keys() - names:
            likely = difflib.get_close_matches(name, names) or names
            raise UsageError(f"There is no argument '{name}' here. Did you mean: {', '.join(likely)}?")
        stated = {name: value for name, value in given.items() if value is not None}
        for name, value in stated.items():
            # Text from an environment variable or a settings file would pass silently: "false" is true.
            if isinstance(value, str) and name in _NOT_TEXT:
                raise UsageError(f"{name} must be {_NOT_TEXT[name]}, not the text {value!r}.")
        self._values = {name: _tidied(name, value) for name, value in stated.items() if value not in ((), [])}

    @property
    def running(self) -> tuple[int | None, Any]:
        return self._values.get("jobs"), self._values.get("scheduler")

    def build(self, kind: type[Settings], **parts: Any) -> Settings:
        """A dataclass, from the arguments that it has fields for."""
        own = {field.name for field in fields(kind)}  # type: ignore[arg-type]
        return kind(**{name: value for name, value in self._values.items() if name in own}, **parts)


def path(where: Where) -> Path:
    if not isinstance(where, str | os.PathLike):
        raise UsageError(
            f"A path is needed, not a {type(where).__name__}. Save a table with to_parquet first; "
            "the path of an Outcome is its `output`."
        )
    if where == "":
        raise UsageError("A path is empty. If a variable stands for it, check that it is set.")
    return Path(where).expanduser()


def _tidied(name: str, value: Any) -> Any:
    if name in ("table", "config", "model"):
        return path(value)
    if name in ("format", "method"):
        return str(value).lower().replace("nnu-net", "nnunet")
    if name in ("priority", "methods"):
        return tuple(part.strip() for part in (value.split(",") if isinstance(value, str) else value) if part.strip())
    if name == "seed" and not (isinstance(value, int) and value >= 0):
        raise UsageError(f"--seed must be a whole number from 0 up, not {value!r}.")
    return value
