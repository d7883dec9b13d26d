"""What only many files together can tell: how to read a rater's files, whether they can be used, and their names.

Each answer is kept, so that later files do not change it.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from curate.errors import UsageError
from curate.findings import Finding
from curate.formats import format_named
from curate.ingestion.config import Config
from curate.ingestion.groups import lists_by_key, sets_by_key
from curate.ingestion.survey import SurveyedFile, survey
from curate.manifest.row import Row
from curate.settled import Settled
from curate.tasks import Mapper
from curate.text import counted, listed

_MISPLACED_SHARE = Fraction(2, 3)
"""If more of a rater's files than this do not lie on their images, the cause is that rater's way of saving them."""


def refuse_unplaceable(files: Sequence[SurveyedFile], settled: Settled, problems: list[Finding]) -> list[SurveyedFile]:
    """Return the files without the raters whose masks seldom lie on the image, who would fail everyone's cases.

    The odd file that does fit is left out too, since a crop may have the size of its image by chance.
    """
    usable_cases = {file.entry.case for file in files if not file.problem}
    files_of_rater = lists_by_key((file.entry.rater, file) for file in files if file.entry.case in usable_cases)
    refused = set()
    for rater, rater_files in files_of_rater.items():
        misplaced = [file for file in rater_files if file.content.misplaced]
        in_several_cases = len({file.entry.case for file in misplaced}) > 1
        is_refused = settled.decide("refused raters", rater, len(misplaced) > _MISPLACED_SHARE * len(rater_files))
        # A rater who was accepted stays so, and one who was refused is accepted once their files are mended.
        settled.topic("refused raters")[rater] = is_refused and in_several_cases
        if is_refused and in_several_cases:
            refused.add(rater)
            message = (
                f"All of this rater's masks are left out, since {len(misplaced):,} of {len(rater_files):,} cannot be "
                f"placed. For example, {misplaced[0].problem}"
            )
            problems.append(Finding(None, None, rater, "refused", {"cause": message}, left_out=True))
    return [file for file in files if file.entry.rater not in refused]


def settle(files: Sequence[SurveyedFile], settled: Settled, run: Mapper, notes: list[str]) -> list[SurveyedFile]:
    """Let each format decide its open reading options for each rater, and survey the cases again that they change."""
    groups: defaultdict[tuple[str, str], list[SurveyedFile]] = defaultdict(list)
    for file in files:
        if file.content.traits is not None and "settle" in format_named(file.entry.mask.format).can:
            groups[file.entry.rater, file.entry.mask.format].append(file)
    decided = {}
    contradicting: set[SurveyedFile] = set()
    for key, group in groups.items():
        decided[key], dissenters = _kept_options(group, settled)
        contradicting.update(dissenters)
    files = [_contradicted(file) if file in contradicting else file for file in files]

    inverted = {rater for (rater, _), options in decided.items() if options.get("invert")}
    if inverted:
        notes.append(
            f"Read as black objects on white, judging by their borders: the masks of {counted(len(inverted), 'rater')} "
            f"({listed(inverted)}). --no-invert overrides that."
        )
    changed_cases = {file.entry.case for key, options in decided.items() if options for file in groups[key]}
    unchanged = [file for file in files if file.entry.case not in changed_cases]
    if not changed_cases:
        return unchanged
    entries = [
        file.entry.with_options(decided.get((file.entry.rater, file.entry.mask.format), {}))
        for file in files
        if file.entry.case in changed_cases
    ]
    return unchanged + survey(entries, run)


def _kept_options(files: Sequence[SurveyedFile], settled: Settled) -> tuple[dict[str, Any], list[SurveyedFile]]:
    """Return the reading options of one rater's files in one format, and the newcomers that would overturn them."""
    entry = files[0].entry
    subject = json.dumps([entry.rater, entry.mask.format, dict(entry.mask.options)], sort_keys=True)
    kept = settled.topic("reading options")
    if subject not in kept:
        kept[subject] = {"options": _decided_options(files), "exceptions": []}
    options = kept[subject]["options"]

    def agree(some: Sequence[SurveyedFile]) -> bool:
        try:
            return bool(_decided_options(some) == options)
        except UsageError:
            return False

    # A single file may well look unusual, as a mask does that covers its picture's border.
    accepted = set(kept[subject]["exceptions"])
    dissenters = [file for file in files if file.content.hash not in accepted and not agree([file])]
    if dissenters and not agree(files):
        return options, dissenters
    kept[subject]["exceptions"] = sorted(accepted | {file.content.hash for file in dissenters})
    return options, []


def _contradicted(file: SurveyedFile) -> SurveyedFile:
    problem = (
        f"{file.entry.mask.path}: it is not drawn in the way of this rater's earlier masks, being inverted or an "
        "outline, say. Correct it, or pass --decide-anew."
    )
    return replace(file, entry=replace(file.entry, problem=file.entry.problem or problem))


def _decided_options(files: Sequence[SurveyedFile]) -> dict[str, Any]:
    """Return the reading options that the format adds or changes, given all of one rater's files in that format."""
    rater, mask = files[0].entry.rater, files[0].entry.mask
    try:
        settled = format_named(mask.format).adapter.settle([file.content.traits or {} for file in files], mask.options)
    except UsageError as error:
        raise UsageError(f"rater {rater} (see {mask.path}): {error} A --config can say it for each rater.") from error
    return {name: value for name, value in settled.items() if mask.options.get(name) != value}


def with_earlier_names(
    files: Sequence[SurveyedFile], earlier: Sequence[Row], config: Config, settled: Settled
) -> tuple[list[SurveyedFile], dict[str, str]]:
    """Return the files under their earlier names, and the earlier name of each case that would have had another.

    Some names depend on the other files: a case gets a longer one if a namesake arrives, and raters are named after
    their paths only while all files name one creator. A file that is still there, unchanged, keeps its names.
    """
    renamings = {rater: config.renamed(rater) for rater in config.raters if config.renamed(rater) != rater}
    if settled.decide("earlier names", "renamed raters", renamings) != renamings:
        # The user has named raters anew.
        settled.topic("earlier names")["renamed raters"] = renamings
        return list(files), {}

    names = sets_by_key(((row.mask.files[0], row.mask_hash), (row.case, row.rater)) for row in earlier)
    known = {}
    for file in files:
        own = names[file.entry.mask.files[0], file.content.hash]
        # A table states its names, and a file that serves several cases or raters does not show which is which.
        if len(own) == 1 and not file.entry.line:
            known[file] = next(iter(own))
    cases = _earlier_cases({(file.entry.case, case) for file, (case, _) in known.items()}, files)

    named = []
    for file in files:
        entry = replace(file.entry, case=cases.get(file.entry.case, file.entry.case))
        if file in known and config.renamed(entry.rater) != known[file][1] and entry.rater not in renamings:
            entry = replace(entry, rater=known[file][1])
        named.append(replace(file, entry=entry))
    return named, cases


def _earlier_cases(pairs: set[tuple[str, str]], files: Sequence[SurveyedFile]) -> dict[str, str]:
    """Return those pairs of a new and an earlier name that match one to one, where the earlier name is free."""
    new_counts = Counter(new for new, _ in pairs)
    old_counts = Counter(old for _, old in pairs)
    taken = {file.entry.case for file in files}
    return {new: old for new, old in pairs if new_counts[new] == old_counts[old] == 1 and old not in taken}
