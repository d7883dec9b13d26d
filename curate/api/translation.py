"""Putting a message's advice into Python's terms.

Messages are written for the command line. An option with its value, or a command, stands in backticks, and a bare
option needs none.

| In the source | In Python |
|---|---|
| --resample, --no-invert | `resample=True`, `invert=False` |
| --jobs, -o | `jobs`, `output` |
| `--method gcme`, `--priority a,b` | `method="gcme"`, `priority=["a", "b"]` |
| `--masks 'a' --images 'b'` | `masks="a", images="b"` |
| `curate fuse`, `curate fuse --help` | `curate.fuse()`, `help(curate.fuse)` |
"""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from curate.api.arguments import MethodParameters, NameList, Seed
from curate.api.signatures import COMMANDS, Parameter, parameters_of

_FLAG = r"--?[a-z][a-z-]*"
_QUOTED = r"'[^'\n]*'(?:\\''[^'\n]*')*"
_ADVICE = re.compile(
    rf"""
    `(?P<code>[^`\n]+)`
    | (?<!\w)'[^'\n]*'(?!\w)                              # A name in quotes is the user's own, and is passed over.
    | (?<![^\s(])(?P<flag>{_FLAG})(?=[.,;:)?]*(?:\s|$))   # A bare option is a word of its own,
      (?!(?:\ [\w-]+){{1,2}}(?:/|\.\w))                    # and is not followed by the end of a file's name.
    """,
    re.VERBOSE,
)


def translate(message: str) -> str:
    """Return the message with its options and commands as Python code. Users' own names stay as they are."""

    def replacement(match: re.Match[str]) -> str:
        code = _as_python(match["code"] or match["flag"] or "")
        return f"`{code}`" if code else match[0]

    return _ADVICE.sub(replacement, message)


@cache
def _parameters_by_flag() -> dict[str, Parameter]:
    parameters = [parameter for function in COMMANDS.values() for parameter in parameters_of(function).values()]
    return {flag: parameter for parameter in parameters for flag in (*parameter.flags, parameter.off_flag) if flag}


def _as_python(text: str) -> str | None:
    """Return a command or some options as Python code, or None if the text is neither."""
    start, options = _split_at_flags(text)
    command = re.fullmatch(rf"curate ({'|'.join(COMMANDS)})\b\s*(.*)", start)
    if command and "--help" in options:
        return f"help(curate.{command[1]})"
    if not options.keys() <= _parameters_by_flag().keys():
        return None
    if command:
        positional = map(_literal, _words(command[2]))
        keywords = (_keyword(flag, values, placeholder="=...") for flag, values in options.items())
        return f"curate.{command[1]}({', '.join([*positional, *keywords])})"
    return None if start else ", ".join(_keyword(flag, values) for flag, values in options.items())


def _split_at_flags(text: str) -> tuple[str, dict[str, list[str]]]:
    """Return the text before the first flag, and the value after each use of each flag. Quoted text has no flags."""
    flags = [match for match in re.finditer(rf"{_QUOTED}|(?<!\S)({_FLAG})(?!\S)", text) if match[1]]
    ends = [*(flag.start() for flag in flags), len(text)]
    values = defaultdict(list)
    for flag, end in zip(flags, ends[1:]):
        value = text[flag.end() : end].strip()
        values[flag[0]].append(" ".join(_words(value)) if value.startswith(("'", '"')) else value)
    return text[: ends[0]].strip(), values


def _keyword(flag: str, values: Sequence[str], placeholder: str = "") -> str:
    """Return an option as a keyword argument. `placeholder` follows the name of one whose value is not given."""
    parameter = _parameters_by_flag()[flag]
    if parameter.type is bool:
        code = str(flag != parameter.off_flag)
    elif not any(values):
        return parameter.name + placeholder
    elif parameter.type is MethodParameters:
        pairs = (text.partition("=") for text in values)
        code = "{" + ", ".join(f"{_literal(name)}: {value.capitalize()}" for name, _, value in pairs) + "}"
    elif parameter.type is NameList:
        code = _literal(",".join(values).split(","))
    elif parameter.type in (int, float, Seed):
        code = values[0]
    else:
        code = _literal(values if len(values) > 1 else values[0])
    return f"{parameter.name}={code}"


def _literal(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _words(text: str) -> list[str]:
    """Split text as a shell would. Text with a stray quote, as in a name with an apostrophe, is one word."""
    try:
        return shlex.split(text)
    except ValueError:
        return [text]
