"""The notes that tell users what is unusual about a cohort that was ingested without error."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from curate.ingestion.assembly import FileRow
from curate.ingestion.groups import lists_by_key, sets_by_key
from curate.ingestion.survey import CaseSummary, SurveyedFile
from curate.manifest.row import Row
from curate.text import counted, listed, natural, plain

_PADDED_SHARE = 0.9
"""Empty masks look like padding if they are the last raters' in this share of the cases that have any."""

_LEAST_PADDED = 2
"""In a single case, the last rater may well be the one who saw nothing."""

_MOST_CHANNEL_NOTES = 8
"""A dynamic series may have hundreds of channels, which must not bury the other notes."""


def remarks(rows: Sequence[FileRow], image_cases: Collection[str]) -> Iterator[str]:
    """Yield the notes. `image_cases` are the cases for which an image was found, with or without masks."""
    yield from _on_reading(list(dict.fromkeys(file for file, _ in rows)))
    yield from _on_images([row for _, row in rows], image_cases)
    yield from _on_channels({row.case: file.case for file, row in rows if file.case.images and not file.case.error})
    by_raters = [(file, row) for file, row in rows if row.role.is_rater and not row.problem]
    yield from _on_names([row for _, row in by_raters])
    yield from _on_padding(by_raters)


def _on_reading(files: Sequence[SurveyedFile]) -> Iterator[str]:
    """Yield each note of the formats once, with the first file that it is about."""
    files_of_note = lists_by_key((note, file) for file in files for note in file.content.notes)
    for note, (first, *others) in files_of_note.items():
        more = f" (and {counted(len(others), 'more file')})" if others else ""
        yield f"{first.entry.mask.path}{more}: {note}"


def _on_images(rows: Sequence[Row], image_cases: Collection[str]) -> Iterator[str]:
    without_image = {row.case for row in rows if not row.image}
    if without_image:
        yield (
            f"No image for {counted(len(without_image), 'case')} ({listed(without_image)}), which will be fused from "
            "masks alone."
        )
    without_masks = set(image_cases) - {row.case for row in rows}
    if without_masks:
        yield f"No masks for {counted(len(without_masks), 'image')}: {listed(without_masks)}."


def _on_channels(cases: Mapping[str, CaseSummary]) -> Iterator[str]:
    """Yield notes on the channels that were found, and on those that some cases lack."""
    files = [file for case in cases.values() for file in case.images]
    names = {file.name or "(unnamed)" for file in files}
    if len(files) > len(cases):
        yield f"Channels: {listed(names, 12)}."
        for name in sorted(names, key=natural)[:_MOST_CHANNEL_NOTES]:
            lacking = [
                key for key, case in cases.items() if name not in {one.name or "(unnamed)" for one in case.images}
            ]
            if lacking:
                yield f"No channel {name} in {counted(len(lacking), 'case')} ({listed(lacking)}), fused without it."
    folded = [file.source.path for file in files if file.source.options.get("channel_axis") is not None]
    if folded:
        yield (
            f"The short axis of {counted(len(folded), 'image')}, such as {folded[0]}, was read as channels and not as "
            "slices, since every mask lacks it."
        )
    resampled = [file.source.path for file in files if file.source.options.get("resample")]
    if resampled:
        yield f"Resampled {counted(len(resampled), 'image')} to the grid of the masks, such as {resampled[0]}."
    unreadable = [error for case in cases.values() for error in case.unreadable]
    if unreadable:
        yield f"Left out {counted(len(unreadable), 'further image')} that cannot be opened, such as {unreadable[0]}"
    left_out = [path for case in cases.values() for path in case.left_out]
    if left_out:
        yield (
            f"Left out {counted(len(left_out), 'image')} on another grid than the masks, such as {left_out[0]}. "
            "If they are registered to the others, --resample makes them channels."
        )


def _on_names(rows: Sequence[Row]) -> Iterator[str]:
    """Yield notes on signs that the names of raters or structures were misread."""
    raters_of_structure = sets_by_key((row.structure.name, row.rater) for row in rows)
    everyone = {row.rater for row in rows}
    by_one_rater = [f"'{name}' ({min(raters)})" for name, raters in raters_of_structure.items() if len(raters) == 1]
    if len(everyone) == 1:
        yield (
            f"There is only one rater, {min(everyone)}, so there is nothing to compare. If one file holds several "
            "raters' segments, say so with `segments` in a --config."
        )
    elif by_one_rater:
        yield (
            f"Only one rater annotated {listed(by_one_rater, 10)}. If others call it something else, match the names "
            "under [structures] in a --config; `curate check` suggests which."
        )
    has_one_case_each = len({(row.case, row.rater) for row in rows}) == len(everyone)
    if has_one_case_each and len({row.case for row in rows}) > 1:
        yield (
            f"No rater has more than one case ({listed(everyone, 3)}), so none can be followed across cases. If "
            "these are not their names, give a pattern with {rater}, or a --table."
        )
    spelling_counts = Counter(map(plain, everyone))
    alike = [rater for rater in everyone if spelling_counts[plain(rater)] > 1]
    if alike:
        yield f'Counted as different raters: {listed(alike, 10)}. To make one of them, set name = "…" in a --config.'


def _on_padding(rows: Sequence[FileRow]) -> Iterator[str]:
    """Yield a note if empty files fill the last places of a data set that has a fixed number of raters a case."""
    is_empty: defaultdict[tuple[str, str], dict[str, bool]] = defaultdict(dict)
    for file, row in rows:
        is_empty[row.case, row.structure.name][row.rater] = all(segment.is_empty for segment in file.content.segments)
    in_rater_order = [[panel[rater] for rater in sorted(panel, key=natural)] for panel in is_empty.values()]
    partly_empty = [flags for flags in in_rater_order if any(flags) and not all(flags)]
    empty_at_end = [flags for flags in partly_empty if flags == sorted(flags)]
    if len(empty_at_end) >= max(_LEAST_PADDED, _PADDED_SHARE * len(partly_empty)):
        count = sum(flags.count(True) for flags in empty_at_end)
        yield (
            f"{counted(count, 'empty mask')} belong to the last raters of their cases, like padding "
            "for readers who were absent. By default they are votes that nothing is there, which shrinks the "
            "consensus and lowers those raters' scores. If they are padding, give run, fuse and audit --ignore-empty."
        )
