"""What users should hear about a cohort that was ingested without error."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from curate.ingestion.survey import Surveyed
from curate.manifest.row import Row
from curate.model import Role
from curate.text import counted, listed, natural, plain


def remarks(rows: Sequence[tuple[Surveyed, Row]], image_cases: Collection[str]) -> Iterator[str]:
    yield from _on_reading(list(dict.fromkeys(file for file, _ in rows)))
    yield from _on_images([row for _, row in rows], image_cases)
    votes = [(file, row) for file, row in rows if row.role == Role.RATER and not row.problem]
    yield from _on_names([row for _, row in votes])
    yield from _on_padding(votes)


def _on_reading(files: Sequence[Surveyed]) -> Iterator[str]:
    said: defaultdict[str, list[Surveyed]] = defaultdict(list)
    for file in files:
        resampled = ["It was resampled to its case's voxels."] if file.file.get("resampled") else []
        for note in (*file.file.get("notes", ()), *resampled):
            said[note].append(file)
    for note, own in said.items():
        more = f" (and {counted(len(own) - 1, 'more file')})" if len(own) > 1 else ""
        yield f"{own[0].entry.mask.path}{more}: {note}"


def _on_images(rows: Sequence[Row], image_cases: Collection[str]) -> Iterator[str]:
    if bare := {row.case for row in rows if not row.image}:
        yield f"No image for {counted(len(bare), 'case')} ({listed(bare)}), which will be fused from masks alone."
    if idle := set(image_cases) - {row.case for row in rows}:
        yield f"No masks for {counted(len(idle), 'image')}: {listed(idle)}."


def _on_names(rows: Sequence[Row]) -> Iterator[str]:
    raters: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        raters[row.structure.name].add(row.rater)
    everyone = {row.rater for row in rows}
    if len(everyone) == 1:
        yield (
            f"There is only one rater, {min(everyone)}, so there is nothing to compare. If one file holds several "
            "raters' segments, list them in a --table with a segment column."
        )
    elif lone := [f"'{name}' ({min(own)})" for name, own in raters.items() if len(own) == 1]:
        yield (
            f"Only one rater annotated {listed(lone, 10)}. If others call it something else, match the names under "
            "[structures] in a --config; `curate check` suggests which."
        )
    if len({row.case for row in rows}) > 1 and len({(row.case, row.rater) for row in rows}) == len(everyone):
        yield (
            f"No rater has more than one case ({listed(everyone, 3)}), so none can be followed across cases. If "
            "these are not their names, give a pattern with {rater}, or a --table."
        )
    spellings = Counter(map(plain, everyone))
    if alike := [rater for rater in everyone if spellings[plain(rater)] > 1]:
        yield f'Counted as different raters: {listed(alike, 10)}. To make one of them, set name = "…" in a --config.'


def _on_padding(rows: Sequence[tuple[Surveyed, Row]]) -> Iterator[str]:
    """Data sets with a fixed number of slots fill the last ones with empty files."""
    panels: defaultdict[tuple[str, str], dict[str, bool]] = defaultdict(dict)
    for file, row in rows:
        panels[row.case, row.structure.name][row.rater] = all(part["drawn"] == "0" for part in file.file["segments"])
    mixed = [[panel[rater] for rater in sorted(panel, key=natural)] for panel in panels.values()]
    mixed = [empty for empty in mixed if any(empty) and not all(empty)]
    trailing = [empty for empty in mixed if empty == sorted(empty)]
    if len(trailing) >= max(2, 0.9 * len(mixed)):
        yield (
            f"{counted(sum(map(sum, trailing)), 'empty mask')} belong to the last raters of their cases, like padding "
            "for readers who were absent. By default they are votes that nothing is there, which shrinks the "
            "consensus and lowers those raters' scores. If they are padding, give run, fuse and audit --ignore-empty."
        )
