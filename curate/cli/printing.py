"""Calling the Python function of a command, and turning what comes of it into text and an exit status."""

import json
import logging
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import click

from curate.api.arguments import checked_arguments
from curate.api.signatures import COMMANDS
from curate.errors import CurateError, UsageError
from curate.findings import Finding
from curate.results.outcome import Outcome
from curate.tasks import disk_is_full
from curate.text import counted, without_numbers

DONE, FAILED, WRONG_USAGE, PARTLY_DONE, INTERRUPTED = 0, 1, 2, 3, 130
_LONGEST_LIST = 20
"""A longer list of files or problems would push the notes off the screen."""


def perform(command: str, as_json: bool = False, **arguments: Any) -> NoReturn:
    """Run a command, print its outcome or its error, and exit with the status that fits."""
    log, handler = logging.getLogger("curate"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        function = COMMANDS[command]
        outcome = function(**checked_arguments(function, (), arguments))
    except UsageError as error:
        _stop(str(error), WRONG_USAGE, as_json)
    except CurateError as error:
        _stop(str(error), FAILED, as_json)
    except OSError as error:
        _stop(_explained(error), FAILED, as_json)
    except MemoryError:
        _stop("There is not enough memory. Use fewer --jobs, or a larger machine.", FAILED, as_json)
    except KeyboardInterrupt:
        _stop("Interrupted. Run the same command again to go on.", INTERRUPTED, as_json)
    finally:
        log.removeHandler(handler)
    _print_outcome(outcome, command)
    status = _status(outcome)
    if as_json:
        click.echo(json.dumps({"status": status, "succeeded": outcome.succeeded, **asdict(outcome)}, default=str))
    sys.exit(status)


def print_json_error(message: str, status: int) -> None:
    click.echo(json.dumps({"status": status, "error": message}))


def _status(outcome: Outcome) -> int:
    if not outcome.failed:
        return DONE
    return PARTLY_DONE if outcome.succeeded else FAILED


def _explained(error: OSError) -> str:
    if disk_is_full(error):
        return "The disk is full. Free some space, and run the same command again to go on."
    return f"{error.filename or 'A file'} cannot be read or written: {error.strerror or error}."


def _stop(message: str, status: int, as_json: bool) -> NoReturn:
    _print(f"Error: {message}")
    if as_json:
        print_json_error(message, status)
    sys.exit(status)


def _print_outcome(outcome: Outcome, command: str) -> None:
    for note in outcome.notes:
        _print(note)
    _print_list(f"Files that were not used ({len(outcome.unmatched)})", _examples(outcome.unmatched), _LONGEST_LIST)
    problems = [_with_case(finding) for finding in outcome.failed]
    _print_list(f"Problems ({len(problems)})", problems, len(problems) if command == "check" else _LONGEST_LIST)
    _print(_last_line(outcome, command))


def _examples(paths: Sequence[Path]) -> list[str]:
    """Return a line for each path or, if they are many, for each kind, so that one kind does not hide the others."""
    if len(paths) <= _LONGEST_LIST:
        return list(map(str, paths))
    kinds: defaultdict[str, list[Path]] = defaultdict(list)
    for path in paths:
        kinds[without_numbers(str(path))].append(path)
    return [f"{first} and {len(others)} like it" if others else str(first) for first, *others in kinds.values()]


def _last_line(outcome: Outcome, command: str) -> str:
    cases = counted(outcome.cases, "case")
    if command == "check":
        problems = counted(len(outcome.failed), "problem") if outcome.failed else "no problems"
        return f"Checked {cases}: {problems}."
    if outcome.dry_run:
        return f"This was a dry run: nothing in {outcome.output} was changed."
    if command == "prune":
        return f"Done: the history of {outcome.output}"
    if command in ("convert", "show"):
        return f"Wrote {outcome.output}"
    if not outcome.succeeded:
        return "Error: no case could be done."
    if outcome.succeeded < outcome.cases:
        cases = f"{outcome.succeeded} of {cases}"
    up_to_date = outcome.succeeded - outcome.computed
    if up_to_date > 0:
        cases += f" ({up_to_date} up to date)"
    return f"Done: {cases} in {outcome.output}"


def _with_case(finding: Finding) -> str:
    """Return the finding's message, with the name of its case in front unless it begins with that already."""
    if finding.case is None or finding.message.startswith(f"case {finding.case}"):
        return finding.message
    return f"case {finding.case}: {finding.message}"


def _print_list(title: str, lines: Sequence[str], limit: int) -> None:
    if not lines:
        return
    _print(f"{title}:")
    for line in lines[:limit]:
        _print(f"  {line}")
    if len(lines) > limit:
        _print(f"  and {len(lines) - limit} more; --json lists them all.")


def _print(text: str) -> None:
    # Names come from users' files, so their control characters must not reach the terminal.
    click.echo("".join(char if char.isprintable() or char == "\n" else "?" for char in text), err=True)
