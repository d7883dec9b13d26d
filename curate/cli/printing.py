"""Calling the Python function of a command, and turning what comes of it into text and an exit status."""

import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NoReturn

import click

import curate
from curate.errors import CurateError, UsageError
from curate.tasks import disk_is_full

if TYPE_CHECKING:
    from curate.results.outcome import Outcome

DONE, FAILED, WRONG_USAGE, PARTLY_DONE, INTERRUPTED = 0, 1, 2, 3, 130
_LISTED = 20


def perform(command: str, as_json: bool = False, **arguments: Any) -> NoReturn:
    log, handler = logging.getLogger("curate"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        outcome = getattr(curate, command)(**arguments)
    except CurateError as error:
        _stop(str(error), WRONG_USAGE if isinstance(error, UsageError) else FAILED, as_json)
    except OSError as error:
        _stop(_explained(error), FAILED, as_json)
    except MemoryError:
        _stop("There is not enough memory. Use fewer --jobs, or a larger machine.", FAILED, as_json)
    except KeyboardInterrupt:
        _stop("Interrupted. Run the same command again to go on.", INTERRUPTED, as_json)
    finally:
        log.removeHandler(handler)
    status = DONE if not outcome.failed else PARTLY_DONE if outcome.succeeded else FAILED
    _describe(outcome, command)
    if as_json:
        click.echo(json.dumps({"status": status, "succeeded": outcome.succeeded, **asdict(outcome)}, default=str))
    sys.exit(status)


def error_as_json(message: str, status: int) -> None:
    click.echo(json.dumps({"status": status, "error": message}))


def _explained(error: OSError) -> str:
    if disk_is_full(error):
        return "The disk is full. Free some space, and run the same command again to go on."
    return f"{error.filename or 'A file'} cannot be read or written: {error.strerror or error}."


def _stop(message: str, status: int, as_json: bool) -> NoReturn:
    _say(f"Error: {message}")
    if as_json:
        error_as_json(message, status)
    sys.exit(status)


def _describe(outcome: Outcome, command: str) -> None:
    for note in outcome.notes:
        _say(note)
    _list("Files that were not used", [str(path) for path in outcome.unmatched], _LISTED)
    _list("Problems", [_located(found) for found in outcome.failed], None if command == "check" else _LISTED)
    cases, problems = f"{outcome.cases} case{'s' * (outcome.cases != 1)}", len(outcome.failed)
    if command == "check":
        _say(f"Checked {cases}: {problems or 'no'} problem{'s' * (problems != 1)}.")
    elif command in ("convert", "show"):
        _say(f"Wrote {outcome.output}")
    elif not outcome.succeeded:
        _say("Error: no case could be done.")
    else:
        share, current = (
            f"{outcome.succeeded} of " * (outcome.succeeded < outcome.cases),
            outcome.succeeded - outcome.computed,
        )
        _say(f"Done: {share}{cases}{f' ({current} up to date)' * (current > 0)} in {outcome.output}")


def _located(found: curate.Finding) -> str:
    said = found.case is None or found.message.startswith(f"case {found.case}")
    return found.message if said else f"case {found.case}: {found.message}"


def _list(title: str, lines: Sequence[str], most: int | None) -> None:
    if lines:
        _say(f"{title} ({len(lines)}):")
        for line in lines[:most]:
            _say(f"  {line}")
        if most and len(lines) > most:
            _say(f"  and {len(lines) - most} more; --json lists them all.")


def _say(text: str) -> None:
    # Names come from users' files, and must not steer the terminal.
    click.echo("".join(char if char.isprintable() or char == "\n" else "?" for char in text), err=True)
