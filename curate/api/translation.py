"""Putting a message's advice into Python's terms.

Messages are written for the command line. An option with its value, or a command, stands in backticks, and a bare
option needs none. Nor does a value in single quotes, so that a line of patterns can be pasted into a shell.

| In the source | In Python |
|---|---|
| --resample, --no-invert | `resample=True`, `invert=False` |
| --jobs, -o | `jobs`, `output` |
| `--method gcme`, `--priority a,b` | `method="gcme"`, `priority=["a", "b"]` |
| --masks 'a' --images 'b' | `masks="a", images="b"` |
| `curate fuse`, `curate fuse --help` | `curate.fuse()`, `help(curate.fuse)` |
"""

import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from curate.api.arguments import MethodParameters, NameList, Seed
from curate.api.signatures import Parameter, parameters_of

_FLAG = r"--?[a-z][a-z-]*"
_QUOTED = r"'[^'\n]*'(?:\\''[^'\n]*')*"
_ADVICE = re.compile(
    rf"""
    `(?P<code>[^`\n]+)`
    | (?<![^\s(])(?P<quoted>{_FLAG}\ {_QUOTED}(?:\ {_FLAG}\ {_QUOTED})*)
    | (?<!\w)'[^'\n]*'(?!\w)                              # A name in quotes is the user's own, and is passed over.
    | (?<![^\s(])(?P<flag>{_FLAG})(?=[.,;:)?]*(?:\s|$))   # A bare option is a word of its own,
      (?!(?:\ [\w-]+){{1,2}}(?:/|\.\w))                    # and is not followed by the end of a file's name.
    """,
    re.VERBOSE,
)
_WORDS_IN_A_NAME = 8
"""A file's name is looked for this many words to either side of something that reads as an option."""


class Translator:
    """Translates the messages of one call. `arguments` are the texts and paths that the caller passed."""

    def __init__(self, commands: Mapping[str, Callable[..., Any]], arguments: Sequence[str] = ()) -> None:
        self._commands = commands
        self._arguments = arguments

    def translate(self, message: str) -> str:
        """Return the message with its options and commands as Python code. Users' own names stay as they are."""
        return _ADVICE.sub(self._replacement, message)

    @cached_property
    def _options(self) -> dict[str, Parameter]:
        """The parameter behind each spelling of each option."""
        return {
            flag: parameter
            for function in self._commands.values()
            for parameter in parameters_of(function).values()
            for flag in (*parameter.flags, parameter.off_flag)
            if flag
        }

    def _replacement(self, match: re.Match[str]) -> str:
        code = self._as_python(match["code"] or match["quoted"] or match["flag"] or "")
        return match[0] if code is None or self._is_in_a_name(match) else f"`{code}`"

    def _as_python(self, text: str) -> str | None:
        """Return a command or some options as Python code, or None if the text is neither."""
        start, options = _split_at_flags(text)
        command = re.fullmatch(r"curate (\w+)\s*(.*)", start)
        if command and command[1] in self._commands:
            return self._call(command[1], command[2], options)
        if start or not options:
            return None
        return self._keywords(options, placeholder="")

    def _call(self, command: str, positional: str, options: Sequence[tuple[str, str]]) -> str | None:
        if ("--help", "") in options:
            return f"help(curate.{command})"
        keywords = self._keywords(options, placeholder="=...")
        if keywords is None:
            return None
        arguments = [*map(_literal, _words(positional)), keywords]
        return f"curate.{command}({', '.join(filter(None, arguments))})"

    def _keywords(self, options: Sequence[tuple[str, str]], placeholder: str) -> str | None:
        """Return options as keyword arguments. `placeholder` follows the name of one whose value is not given."""
        values_by_flag = defaultdict(list)
        for flag, value in options:
            if flag not in self._options:
                return None
            values_by_flag[flag].append(_unquoted(value))
        keywords = []
        for flag, values in values_by_flag.items():
            parameter = self._options[flag]
            if parameter.type is bool:
                keywords.append(f"{parameter.name}={flag != parameter.off_flag}")
            elif any(values):
                keywords.append(f"{parameter.name}={_value(parameter, values)}")
            else:
                keywords.append(parameter.name + placeholder)
        return ", ".join(keywords)

    def _is_in_a_name(self, match: re.Match[str]) -> bool:
        """Return whether the match is part of an argument, or of the name of a file, such as "scan --split 2.png"."""
        message = match.string
        for argument in self._arguments:
            for name in {argument, Path(argument).name}:
                occurrences = re.finditer(re.escape(name), message)
                if any(found.start() <= match.start() and match.end() <= found.end() for found in occurrences):
                    return True
        starts = [word.start() for word in re.finditer(r"[^\s(]+", message[: match.start() + 1])]
        ends = [match.end() + end.start() for end in re.finditer(r"[.,;:)]*(?:\s|$)", message[match.end() :])]
        names = [message[start:end] for start in starts[-_WORDS_IN_A_NAME:] for end in ends[:_WORDS_IN_A_NAME]]
        return any(os.path.lexists(Path(folder, name)) for folder in (".", *self._arguments) for name in names)


def _split_at_flags(text: str) -> tuple[str, list[tuple[str, str]]]:
    """Return the text before the first flag, and each flag with the text that follows it. Quoted text has no flags."""
    flags = [match for match in re.finditer(rf"{_QUOTED}|(?<!\S)({_FLAG})(?!\S)", text) if match[1]]
    ends = [*(flag.start() for flag in flags), len(text)]
    return text[: ends[0]].strip(), [(flag[0], text[flag.end() : end].strip()) for flag, end in zip(flags, ends[1:])]


def _value(parameter: Parameter, texts: Sequence[str]) -> str:
    """Return, as Python code, the value of an option that was given once for each of `texts`."""
    if parameter.type is MethodParameters:
        pairs = (text.partition("=") for text in texts)
        return "{" + ", ".join(f"{_literal(name)}: {value.capitalize()}" for name, _, value in pairs) + "}"
    if parameter.type is NameList:
        return _literal(texts[0].split(","))
    if parameter.type in (int, float, Seed):
        return texts[0]
    return _literal(texts if len(texts) > 1 else texts[0])


def _literal(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _words(text: str) -> list[str]:
    """Split text as a shell would. Text with a stray quote, as in a name with an apostrophe, is one word."""
    try:
        return shlex.split(text)
    except ValueError:
        return [text]


def _unquoted(text: str) -> str:
    return " ".join(_words(text)) if text.startswith(("'", '"')) else text
