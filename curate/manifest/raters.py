"""What only all of a rater's files together can tell: how to read them, and whether they can be used at all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from curate.errors import UsageError
from curate.formats import format_named
from curate.manifest.finding.entry import Entry
from curate.manifest.survey import Surveyed, survey
from curate.manifest.text import counted, listed
from curate.model import Finding
from curate.tasks import Mapper


def with_options(entry: Entry, options: Mapping[str, Any]) -> Entry:
    return replace(entry, mask=replace(entry.mask, options={**entry.mask.options, **options})) if options else entry


def refuse_unplaceable(files: Sequence[Surveyed], problems: list[Finding]) -> list[Surveyed]:
    """Without the raters none of whose files lie on the image, who would otherwise fail everyone's cases."""
    placed = [file for file in files if not file.problem]
    sound_cases, sound_raters = {file.entry.case for file in placed}, {file.entry.rater for file in placed}
    misplaced: defaultdict[str, list[Surveyed]] = defaultdict(list)
    for file in files:
        if file.file.get("misplaced") and file.entry.rater not in sound_raters and file.entry.case in sound_cases:
            misplaced[file.entry.rater].append(file)
    refused = {rater: own for rater, own in misplaced.items() if len({file.entry.case for file in own}) > 1}
    for rater, own in refused.items():
        message = f"All masks of this rater are left out, since none can be placed. For example, {own[0].problem}"
        problems.append(Finding(None, None, rater, "refused", message, left_out=True))
    return [file for file in files if file.entry.rater not in refused]


def settle(files: Sequence[Surveyed], run: Mapper, notes: list[str]) -> list[Surveyed]:
    """The files as read with the options that their adapters settle on, rater by rater."""
    groups: defaultdict[tuple[str, str], list[Surveyed]] = defaultdict(list)
    for file in files:
        if "settle" in format_named(file.entry.mask.format).can and "traits" in file.file:
            groups[file.entry.rater, file.entry.mask.format].append(file)
    added: dict[tuple[str, str], dict[str, Any]] = {}
    for (rater, format), own in groups.items():
        given = own[0].entry.mask.options
        try:
            settled = format_named(format).adapter.settle([file.file["traits"] for file in own], given)
        except UsageError as error:
            raise UsageError(
                f"rater {rater} (see {own[0].entry.mask.path}): {error} A --config can say it for each rater."
            ) from error
        if new := {name: value for name, value in settled.items() if given.get(name) != value}:
            added[rater, format] = new
    if inverted := {rater for (rater, _), new in added.items() if new.get("invert")}:
        notes.append(
            f"Read as black objects on white, judging by their borders: the masks of {counted(len(inverted), 'rater')} "
            f"({listed(inverted)}). --no-invert overrides that."
        )
    stale = {file.entry.case for key in added for file in groups[key]}
    again = [
        with_options(file.entry, added.get((file.entry.rater, file.entry.mask.format), {}))
        for file in files
        if file.entry.case in stale
    ]
    return [file for file in files if file.entry.case not in stale] + (survey(again, run) if again else [])
