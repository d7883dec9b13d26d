"""Keeping the names that an earlier manifest gave to cases and raters.

Some names depend on the other files: a case gets a longer one if a namesake arrives, and raters are named after their
paths only while all files name one creator. A file that is still there, unchanged, keeps the names that it had.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from curate.ingestion.config import Config
from curate.ingestion.survey import SurveyedFile
from curate.manifest.row import Row
from curate.settled import Settled


def with_earlier_names(
    files: Sequence[SurveyedFile], earlier: Sequence[Row], config: Config, settled: Settled
) -> tuple[list[SurveyedFile], dict[str, str]]:
    """Return the files under their earlier names, and the earlier name of each case that would have had another."""
    renamings = {rater: config.renamed(rater) for rater in config.raters if config.renamed(rater) != rater}
    if settled.decide("earlier names", "renamed raters", renamings) != renamings:
        # The user has named raters anew.
        settled.topic("earlier names")["renamed raters"] = renamings
        return list(files), {}

    names = defaultdict(set)
    for row in earlier:
        names[row.mask.files[0], row.mask_hash].add((row.case, row.rater))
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
