"""The checks of a whole reading: inferred, from a recipe, written by the user, or stored in a manifest."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median

from curate.formats import Source
from curate.ingestion.checks.evidence import CaseEvidence, Drawing, Sampler, chosen_cases
from curate.ingestion.checks.measuring import Content
from curate.ingestion.checks.objections import Objection, Severity
from curate.ingestion.checks.voters import (
    APART,
    ONE_PANEL,
    SAME_THING,
    Verdict,
    are_nested,
    in_series,
    odd_names,
    programs_among,
    second_versions,
    twin_voters,
    verdicts,
)
from curate.ingestion.config import NO_ROLE, Config
from curate.ingestion.discovery.catalogue import needs_discovery, suffix_of
from curate.ingestion.discovery.entry import Entry, identity
from curate.ingestion.discovery.roles import by_segments, numbered, with_roles
from curate.ingestion.discovery.vocabulary import RATER, words_in
from curate.ingestion.groups import lists_by_key, spread
from curate.ingestion.survey import CaseFiles
from curate.model import Role
from curate.text import compact, counted, joined, listed, natural

_FILES_A_CASE = 12
"""Of a case with more masks, whole structures are opened until there are this many."""

_SAME_STRUCTURE = 0.6
"""The Dice from which two differently named masks are asked about."""

_FEW_RECURRING = 0.1
"""Serial numbers may come back by chance, in up to this share."""

_MISLED = 0.25
"""The share of the masks that must have a nearer image. A few may simply be misfiled."""

_PATHS = 500
"""How many masks are tested for a nearer image."""

_WITHOUT_IMAGES = "As it stands, this file fuses the masks without images."
_TRUST_IMAGES = 'If the images were right, name them again and add trust = ["images"].'


@dataclass(frozen=True)
class Vote:
    """One rater's drawing in a sampled case."""

    entry: Entry
    drawing: Drawing

    @property
    def names(self) -> set[str]:
        """The names of its structures, as far as its path or its file gives any."""
        return {self.entry.structure} if self.entry.structure else {part.name for part in self.drawing.parts} - {""}

    def shares_a_structure(self, other: Vote, codes: Collection[str]) -> bool:
        """Whether both may hold one structure, by its name or by one of these codes. A nameless mask may hold any."""
        ours, theirs = (
            {*map(compact, vote.names), *(part.code for part in vote.drawing.parts if part.code in codes)}
            for vote in (self, other)
        )
        return not self.names or not other.names or not ours.isdisjoint(theirs)


@dataclass
class Report:
    """What the checks found."""

    objections: list[Objection] = field(default_factory=list)
    votes: dict[str, list[Vote]] = field(default_factory=dict)
    """The drawings of each sampled case that are not empty."""
    agreement: float | None = None
    """The mean Dice of two raters, if any could be compared."""
    are_nested: bool = False
    """Whether the raters lie one within the other, as structures do."""


def check_reading(entries: Sequence[Entry], config: Config, named: Collection[str], sampler: Sampler) -> Report:
    """Open a few cases, and return all that speaks against the entries. `named` raters are known to be people."""
    entries = [entry for entry in entries if entry.role.is_rater and not entry.problem]
    sample = _sample(entries, sampler)
    evidence = sampler.measure({case: CaseFiles.of(own) for case, own in sample.items()})
    sample = {case: own for case, own in sample.items() if case in evidence}
    votes = {case: _votes(own, evidence[case], config, named) for case, own in sample.items()}

    # Where segments name the raters, only the files that were opened show who they are.
    known = [vote.entry for own in votes.values() for vote in own] if config.segments else entries
    everyone = {entry.rater for entry in known}
    open_raters = {rater for rater in everyone if rater not in named and not config.of(rater).role}
    objections = [*_images_as_raters(sample, evidence, open_raters), *_no_raters(votes, everyone, open_raters, config)]
    left_out = {one.rater for one in objections if one.rater}
    votes = {case: [vote for vote in own if vote.entry.rater not in left_out] for case, own in votes.items()}
    if config.anonymous:
        votes = {case: _numbered(own) for case, own in votes.items()}
    elif not config.segments:
        objections += _not_recurring(entries)

    codes = _telling_codes(votes)
    pairs = _matched_pairs(votes, codes)
    scores = {raters: [first.dice(second) for first, second in own] for raters, own in pairs.items()}
    synonyms = [] if config.everyone.structures else list(_other_names(votes, codes))
    objections += synonyms
    if "overlap" not in config.trust and (scores or not (synonyms or config.everyone.structures)):
        objections += _not_overlapping(votes, scores)
    if "images" not in config.trust:
        objections += [*_nearer_images(entries), *_unfit_images(sample, evidence)]
    agreement = fmean(map(fmean, scores.values())) if scores else None
    is_nested = are_nested([pair for own in pairs.values() for pair in own])
    says_raters = all(words_in(rater) & RATER for raters in pairs for rater in raters)
    return Report(objections, votes, agreement, is_nested and not says_raters)


def _sample(entries: Sequence[Entry], sampler: Sampler) -> dict[str, list[Entry]]:
    """Return the entries to open, by case. Cases that have been opened for the proposal come first."""
    cases = lists_by_key((entry.case, entry) for entry in entries)
    opened = {case: own for case, own in cases.items() if sampler.has_measured(own[0].mask)}
    seen = {entry.rater for own in opened.values() for entry in own}
    if len(opened) >= min(2, len(cases)):
        raters = {case: [entry.rater for entry in own] for case, own in cases.items()}
        others = chosen_cases({case: own for case, own in raters.items() if set(own) - seen}, most=1)
        return opened | {case: cases[case] for case in others}
    some = {case: _some_structures(own) for case, own in cases.items()}
    return {case: some[case] for case in chosen_cases({case: [one.rater for one in own] for case, own in some.items()})}


def _some_structures(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries of a few whole structures, with every rater among them."""
    by_structure = lists_by_key((compact(entry.structure), entry) for entry in entries)
    chosen: list[Entry] = []
    for own in by_structure.values():
        if len(chosen) + len(own) <= _FILES_A_CASE or {one.rater for one in own} - {one.rater for one in chosen}:
            chosen += own
    return chosen


def _votes(entries: Sequence[Entry], evidence: CaseEvidence, config: Config, named: Collection[str]) -> list[Vote]:
    """Return a case's drawings: one for each file, or for each segment where raters share a file."""
    votes = []
    for entry in entries:
        drawing = evidence.drawing(entry.mask)
        if drawing is None or not drawing.size:
            continue
        if entry.segments:
            votes += [Vote(entry, part) for part in drawing.keyed(entry.segments)]
            continue
        parts = by_segments(entry, [part.name for part in drawing.parts], config)
        if parts == [entry]:
            votes.append(Vote(entry, drawing))
        else:
            voting = [part for part in with_roles(parts, config, named, []).entries if part.role.is_rater]
            votes += [Vote(part, drawing.named(part.segments[0])) for part in voting]
    return votes


def _numbered(votes: Sequence[Vote]) -> list[Vote]:
    return [replace(vote, entry=entry) for vote, entry in zip(votes, numbered([vote.entry for vote in votes]))]


def _leaving_out(severity: Severity, rater: str, what: str) -> Objection:
    return Objection(
        severity,
        f"the masks of '{rater}' are {what}",
        rater,
        remedy={"raters": {rater: {"role": NO_ROLE}}},
        otherwise=f'The role "none" leaves \'{rater}\' out. For a person, set "rater"; for gold masks, "reference".',
    )


def _images_as_raters(
    sample: Mapping[str, Sequence[Entry]], evidence: Mapping[str, CaseEvidence], raters: Collection[str]
) -> Iterator[Objection]:
    """Object to a "rater" whose every file is an image. One scan that was saved as a mask only fails its case."""
    contents: defaultdict[str, list[Content | None]] = defaultdict(list)
    for case, entries in sample.items():
        for entry in entries:
            contents[entry.rater].append(evidence[case].content(entry.mask))
    for rater, own in contents.items():
        if rater in raters and set(own) == {Content.IMAGE} and len(own) >= min(2, len(sample)) and len(contents) > 1:
            yield _leaving_out(Severity.EXCLUDES, rater, "images")


def _no_raters(
    votes: Mapping[str, Sequence[Vote]], everyone: Collection[str], raters: Collection[str], config: Config
) -> Iterator[Objection]:
    """Object to those of `raters` whose masks are nobody's own opinion, or whose names set them apart."""
    drawings = {case: [(vote.entry.rater, vote.drawing) for vote in own] for case, own in votes.items()}
    found = {rater: verdict for rater, verdict in verdicts(drawings).items() if rater in raters}
    series = in_series(everyone)
    certain = {rater for rater, verdict in found.items() if verdict.is_certain}
    # A numbered rater who copies, or who marks far too much, is what an audit is there to find.
    certain -= {rater for rater in series if found.get(rater) != Verdict.DERIVED}
    for rater in sorted(certain):
        yield _leaving_out(Severity.EXCLUDES, rater, found[rater].value)
    if config.anonymous:
        return
    programs = programs_among(everyone).intersection(raters) - certain
    for rater in sorted(programs):
        otherwise = f'The role "candidate" scores \'{rater}\' without a vote, and the role "rater" lets it vote.'
        remedy = {"raters": {rater: {"role": Role.CANDIDATE.value}}}
        yield Objection(Severity.WARNS, f"the rater '{rater}' is named like a program", rater, remedy, otherwise)
    versions = {one: first for one, first in second_versions(drawings).items() if one in raters and one not in certain}
    for rater, first in versions.items():
        yield _leaving_out(Severity.WARNS, rater, f"named like another version of those of '{first}'")
    raters = set(raters) - programs - versions.keys()
    odd = odd_names(set(everyone) - certain - programs - versions.keys()) & set(raters)
    twins = [pair for pair in twin_voters(drawings) if pair.isdisjoint(certain)]
    for rater in sorted(set(raters) - certain - series):
        if rater in odd and any(rater in pair and not pair <= odd for pair in twins):
            twins = [pair for pair in twins if rater not in pair]
            yield _leaving_out(Severity.EXCLUDES, rater, Verdict.COPIED.value)
        elif found.get(rater) == Verdict.NEARLY_DERIVED:
            yield _leaving_out(Severity.STOPS if rater in odd else Severity.DOUBTS, rater, found[rater].value)
        elif found.get(rater) == Verdict.LONE and len(found) < len(everyone) - 1:
            yield _leaving_out(Severity.DOUBTS, rater, found[rater].value)
        elif rater in odd:
            yield _leaving_out(Severity.DOUBTS, rater, "not named like the others, and may be a consensus or a region")
    for pair in sorted(sorted(pair, key=natural) for pair in twins):
        text = f"the masks of {joined([repr(rater) for rater in pair])} are the same in all cases that were opened"
        is_open = len(votes) > 1 and not series.issuperset(pair) and set(pair) <= set(raters)
        yield Objection(
            Severity.WARNS if is_open else Severity.REPORTS,
            text,
            otherwise=f'If one is no person, give it role = "{NO_ROLE}" under [raters.NAME].',
        )


def _not_recurring(entries: Sequence[Entry]) -> Iterator[Objection]:
    """Object if hardly any rater has a second case, since such names are serial numbers or belong to cases."""
    cases_of = Counter(rater for rater, _ in {(entry.rater, entry.case) for entry in entries})
    recurring = sum(count > 1 for count in cases_of.values())
    if len({entry.case for entry in entries}) > 1 and recurring <= _FEW_RECURRING * len(cases_of):
        text = f"the raters {listed(cases_of, 3)} do not recur from case to case"
        yield Objection(Severity.DOUBTS, text, remedy={"anonymous": True}, otherwise="If they are people, remove it.")


def _telling_codes(votes: Mapping[str, Sequence[Vote]]) -> set[str]:
    """Return the codes that say which structure is meant. One that a rater uses twice in a case does not."""
    names: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for case, own in votes.items():
        for vote in own:
            for part in vote.drawing.parts:
                names[part.code, case, vote.entry.rater].add(vote.entry.structure or part.name)
    return {key[0] for key in names} - {key[0] for key, own in names.items() if len(own) > 1} - {""}


def _matched_pairs(
    votes: Mapping[str, Sequence[Vote]], codes: Collection[str]
) -> dict[tuple[str, str], list[tuple[Drawing, Drawing]]]:
    """Return, for each two raters, each drawing of the first with its best match of that structure by the second."""
    pairs = defaultdict(list)
    for own in votes.values():
        raters = sorted({vote.entry.rater for vote in own})
        for vote, rater in itertools.product(own, raters):
            others = [one.drawing for one in own if one.entry.rater == rater and one.shares_a_structure(vote, codes)]
            if others and vote.entry.rater < rater:
                pairs[vote.entry.rater, rater].append((vote.drawing, max(others, key=vote.drawing.dice)))
    return pairs


def _not_overlapping(
    votes: Mapping[str, Sequence[Vote]], scores: Mapping[tuple[str, str], Sequence[float]]
) -> Iterator[Objection]:
    """Object unless the raters of a structure overlap, and form one panel and not several."""
    trust = {"trust": ["overlap"]}
    if not scores:
        raters = {vote.entry.rater for own in votes.values() for vote in own}
        has_several = any(len(own) > 1 or len(own[0].names) > 1 for own in votes.values() if own)
        if has_several and len(raters) == 1:
            yield Objection(Severity.DOUBTS, "its masks seem to differ in structure, not in rater")
        elif has_several:
            yield Objection(Severity.DOUBTS, "no structure was drawn by two raters")
        return
    best = {raters: max(own) for raters, own in scores.items()}
    if max(best.values()) < APART / 2:
        names = listed({rater for pair in scores for rater in pair}, 4)
        otherwise = "If they are structures or cases, write {structure} or {case} in place of {rater}."
        yield Objection(Severity.STOPS, f"the masks of the raters {names} do not overlap", None, trust, otherwise)
        return
    if max(map(median, scores.values())) < 2 * APART:
        yield Objection(Severity.DOUBTS, "the raters' masks hardly overlap")
    closest: defaultdict[str, float] = defaultdict(float)
    for pair, own in scores.items():
        for rater in pair:
            closest[rater] = max(closest[rater], median(own))
    for (first, second), dice in best.items():
        both = min(closest[first], closest[second])
        if both >= SAME_THING and dice < ONE_PANEL * both and len(scores[first, second]) >= min(2, len(votes)):
            text = f"'{first}' and '{second}' each agree with other raters but not with each other, as structures do"
            severity = Severity.STOPS if dice < APART / 2 else Severity.WARNS
            yield Objection(severity, text, None, trust, "If they drew different things, add {structure} or {part}.")
            return


def _other_names(votes: Mapping[str, Sequence[Vote]], codes: Collection[str]) -> Iterator[Objection]:
    """Object where raters drew one thing under different names, since each name would be fused on its own."""
    raters_of: defaultdict[str, set[str]] = defaultdict(set)
    spelling: dict[str, str] = {}
    scores: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for own in votes.values():
        parts = [
            (spelling.setdefault(compact(name), name), vote.entry.rater, Drawing(part))
            for vote in own
            for part in vote.drawing.parts
            if (name := vote.entry.structure or part.name)
        ]
        for name, rater, _ in parts:
            raters_of[name].add(rater)
        for (name, _, drawing), (other_name, _, other) in itertools.permutations(parts, 2):
            if name < other_name and not (drawing.whole.code in codes and drawing.whole.code == other.whole.code):
                scores[name, other_name].append(drawing.dice(other))
    groups: dict[str, list[str]] = {}
    for pair in sorted(scores, key=lambda one: -median(scores[one])):
        first, second = (groups.get(name, [name]) for name in pair)
        used_by_both = any(raters_of[one] & raters_of[other] for one in first for other in second)
        if median(scores[pair]) >= _SAME_STRUCTURE and not used_by_both:
            merged = sorted([*first, *second], key=lambda name: (-len(raters_of[name]), len(name), name))
            groups |= dict.fromkeys(merged, merged)
    if structures := {names[0]: names for names in groups.values()}:
        text = f"different raters drew the same thing as {joined([repr(name) for name in structures[min(structures)]])}"
        if len(structures) > 1:
            text += f", and likewise {counted(len(structures) - 1, 'more structure')}"
        otherwise = "Delete a line under [structures] if its names are different things; `drop` leaves names out."
        yield Objection(Severity.DOUBTS, text, remedy={"structures": structures}, otherwise=otherwise)


def _nearer_images(entries: Sequence[Entry]) -> Iterator[Objection]:
    """Object if masks lie in the folder of another case's image, and not in that of their own."""
    cases_under: defaultdict[Path, set[str]] = defaultdict(set)
    images = {entry.case: entry.image for entry in entries if entry.image}
    for case, image in images.items():
        for folder in image.path.parents:
            cases_under[folder].add(case)
    # A segmentation that refers to its image knows better than any folder.
    tested = spread(
        [entry for entry in entries if entry.image and not needs_discovery(suffix_of(entry.mask.files[0]))], _PATHS
    )
    misled = []
    for entry in tested:
        nearest = next((cases_under[folder] for folder in entry.mask.path.parents if folder in cases_under), set())
        if len(nearest) == 1 and entry.case not in nearest:
            misled.append((entry, images[min(nearest)]))
    if len(misled) > _MISLED * len(tested):
        entry, nearer = misled[0]
        text = (
            f"{entry.mask.path} would get the image {images[entry.case].path}, although {nearer.path} is nearer to it"
        )
        otherwise = (
            f"{_WITHOUT_IMAGES} Let {{case}} stand for the folder that a mask and its image share. {_TRUST_IMAGES}"
        )
        yield Objection(Severity.STOPS, text, remedy={"images": []}, otherwise=otherwise)


def _unfit_images(sample: Mapping[str, Sequence[Entry]], evidence: Mapping[str, CaseEvidence]) -> Iterator[Objection]:
    """Object to images that give the answer away, since a model that is trained on them learns only to copy it."""
    seen: Counter[str] = Counter()
    examples: dict[str, Source] = {}
    for case, entries in sample.items():
        images = {identity(image.source): image.source for entry in entries for image in entry.images}.values()
        facts = [(image, own) for image in images if (own := evidence[case].image(image))]
        found = {"has the masks' outlines drawn on it": [image for image, own in facts if own.is_overlay]}
        if not all(own.is_flat for _, own in facts):
            found["looks like a mask or a map of distances, beside the case's other images"] = [
                image for image, own in facts if own.is_flat
            ]
        for what, some in found.items():
            if some:
                seen[what] += 1
                examples.setdefault(what, some[0])
    for what, count in seen.items():
        if 2 * count > sum(any(entry.image for entry in entries) for entries in sample.values()):
            otherwise = f"{_WITHOUT_IMAGES} If there are other images, let `images` name only those. {_TRUST_IMAGES}"
            yield Objection(Severity.STOPS, f"the image {examples[what].path} {what}", None, {"images": []}, otherwise)
