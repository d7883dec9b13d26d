"""What the names of all files say against a proposal, before any is opened."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence

from curate.formats import format_named
from curate.ingestion.config import Config
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.search import Search
from curate.ingestion.discovery.vocabulary import ANATOMY, words_in
from curate.ingestion.inference.candidates import CandidateFile
from curate.ingestion.inference.proposals import Proposal
from curate.text import listed

_UNPAIRED = 0.15
"""A cohort may lack a few images, and have a few that nobody annotated. This share of both is no accident."""


def doubts_about(proposal: Proposal, config: Config, found: Search, excluded: Collection[str | None]) -> list[str]:
    """Return what looks wrong in the entries that a proposal's patterns find. `excluded` raters do not vote."""
    voting = [entry for entry in found.entries if entry.rater not in excluded]
    return [
        *_misread(proposal, found.entries),
        *_duplicates(voting, config),
        *_imaged_structures(voting, config),
        *_unpaired(voting, found.image_cases),
    ]


def one_case_doubts(images: Sequence[CandidateFile], masks: Sequence[CandidateFile]) -> Iterator[str]:
    """Doubt that all files belong to a single case, where their names leave room for several."""
    if len(images) > 1:
        yield "the masks may belong to any of several images"
    elif not images and all(mask.path.isdecimal() for mask in masks):
        yield f"{listed((mask.path for mask in masks), 3)} may be raters, or the cases of one rater's folder"


def _misread(proposal: Proposal, entries: Sequence[Entry]) -> Iterator[str]:
    """Doubt patterns that do not sort the masks into the cases and raters that they were written for."""
    found = {entry.mask.files[0]: entry for entry in entries}
    cases: dict[Hashable, str] = {}
    raters: dict[Hashable, str] = {}
    owners: dict[str, Hashable] = {}
    for file, (case, rater) in proposal.intended.items():
        entry = found.get(file.source.files[0])
        if entry and (entry.problem or not entry.role.is_rater):
            continue
        is_same = (
            entry is not None
            and cases.setdefault(case, entry.case) == entry.case
            and owners.setdefault(entry.case, case) == case
            and raters.setdefault((case, rater), entry.rater) == entry.rater
        )
        if not is_same:
            yield f"no pattern says for sure whose mask of which case {file.file.name} is"
            return


def _duplicates(entries: Collection[Entry], config: Config) -> Iterator[str]:
    """Doubt a reading under which many masks would have the same case, rater and structure as another."""
    if config.anonymous or config.segments:
        return
    plain = [entry for entry in entries if entry.structure or "read_image" in format_named(entry.mask.format).can]
    keys = Counter((one.case, one.rater, one.structure, one.part, one.read, one.role) for one in plain)
    twice = [key for key, count in keys.items() if count > 1]
    if 4 * len({key[0] for key in twice}) > len({entry.case for entry in entries}):
        yield f"the rater '{twice[0][1]}' would have several files for one structure in the case {twice[0][0]}"


def _unpaired(entries: Collection[Entry], image_cases: Collection[str]) -> Iterator[str]:
    """Doubt a reading that leaves many cases without an image, and as many images without a case."""
    cases = {entry.case for entry in entries}
    bare, idle = {entry.case for entry in entries if not entry.image}, set(image_cases) - cases
    if min(len(bare), len(idle)) >= _UNPAIRED * len(cases) > 0:
        yield f"the cases {listed(bare, 3)} have no image, while the images of {listed(idle, 3)} have no masks"


def _imaged_structures(entries: Collection[Entry], config: Config) -> Iterator[str]:
    """Doubt a "structure" whose folder holds the images, since the others may be patients whose images are missing."""
    structures = {part for entry in entries for part in entry.structure.split("/")}
    folders = {name for text in config.patterns["images"] for name in text.split("/")[:-1]}
    if imaged := [name for name in structures & folders if not words_in(name) & ANATOMY]:
        yield f"only {listed(imaged, 3)} has images, so it may be part of a case's name"
