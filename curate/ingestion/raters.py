"""What only all of a rater's files together can tell: how to read them, and whether they can be used at all."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from curate.errors import UsageError
from curate.findings import Finding
from curate.formats import format_named
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.survey import Surveyed, survey
from curate.tasks import Mapper
from curate.text import counted, listed


def with_options(entry: Entry, options: Mapping[str, Any]) -> Entry:
    return replace(entry, mask=replace(entry.mask, options={**entry.mask.options, **options})) if options else entry


def refuse_unplaceable(files: Sequence[Surveyed], problems: list[Finding]) -> list[Surveyed]:
    """Without the raters whose files as a rule do not lie on the image, who would fail everyone's cases.

    The odd file that does fit goes too: a crop may have the size of its image by chance.
    """
    sound_cases = {file.entry.case for file in files if not file.problem}
    by_rater: defaultdict[str, list[Surveyed]] = defaultdict(list)
    for file in files:
        if file.entry.case in sound_cases:
            by_rater[file.entry.rater].append(file)
    refused = set()
    for rater, own in by_rater.items():
        misplaced = [file for file in own if file.file.get("misplaced")]
        if len({file.entry.case for file in misplaced}) > 1 and 3 * len(misplaced) > 2 * len(own):
            refused.add(rater)
            message = (
                f"All of this rater's masks are left out, since {len(misplaced):,} of {len(own):,} cannot be placed. "
                f"For example, {misplaced[0].problem}"
            )
            problems.append(Finding(None, None, rater, "refused", {"cause": message}, left_out=True))
    return [file for file in files if file.entry.rater not in refused]


def settle(files: Sequence[Surveyed], run: Mapper, notes: list[str]) -> list[Surveyed]:
    """The files as read with the options that their adapters settle on, rater by rater."""
    groups: defaultdict[tuple[str, str], list[Surveyed]] = defaultdict(list)
    for file in files:
        if "traits" in file.file and "settle" in format_named(file.entry.mask.format).can:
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
