"""One name for each structure: as the table or the config says, or else by spelling, site, code and label value."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from curate.formats import format_named
from curate.ingestion.config import Config
from curate.ingestion.groups import sets_by_key
from curate.ingestion.naming.contents import (
    UNNAMED,
    Contents,
    FileStructure,
    all_structures,
    file_contents,
    name_counts,
    rewritten,
    with_files,
)
from curate.ingestion.naming.instances import with_instances
from curate.ingestion.naming.selection import NamingRules, kept_by_config, named_by_config, selected_by_table
from curate.ingestion.survey import SurveyedFile
from curate.model import Code, Structure
from curate.settled import Settled
from curate.text import compact, listed, plain

type Renaming = dict[str, str]
"""The new name for each old one."""

_BY_CODE, _BY_VALUE, _BINARY_MASKS = "names by code", "names by label value", "names of binary masks"
"""The topics under which matches are kept."""
_ADVICE = "Correct it, name its structures in a --config, or pass --decide-anew."

_SIDE_WORDS = ("l", "r", "lt", "rt", "left", "right")

_SITES = "sites"
"""Under this topic, each name has the name that it takes at each site."""


def name_structures(files: Sequence[SurveyedFile], rules: NamingRules, settled: Settled, notes: list[str]) -> Contents:
    """Return the structures that each file holds, under names that mean the same throughout the cohort.

    Names that were `settled` stay, and new ones join them. Only a change of the user's config overrules them.
    """
    config, by_user = rules.config, rules.by_user
    on_values: list[str] = []
    contents = selected_by_table(
        file_contents(files, _declared_values(config), _declared_values(by_user), settled, on_values)
    )
    contents = named_by_config(contents, rules)

    contents = with_instances(contents, config.instances, settled, notes)
    # Rare and new values are nothing to remark on in instance maps.
    if not any(held.instances for held in all_structures(contents)):
        notes += on_values
    configured, stated = _configured_names(config), sorted(_configured_names(by_user))
    if settled.decide("config", "structures", stated) != stated:
        # The user has said something new about which structures there are, and that overrules earlier matches.
        for topic in ("config", _SITES, _BY_CODE, _BY_VALUE, _BINARY_MASKS):
            settled.topic(topic).clear()
        settled.decide("config", "structures", stated)
    contents = _renamed(contents, _by_spelling(contents, configured, settled), "Matched by name", notes)
    contents = _split_by_site(contents, configured, settled, notes)
    contents = _matched_by_code(contents, configured, settled, notes)
    contents = _matched_by_label_value(contents, settled, notes)
    contents = _with_binary_masks_named(contents, settled, notes)

    # A structure that has been absent from every file so far is no structure of this cohort.
    present = settled.topic("structures")
    present |= {held.name: True for held in all_structures(contents) if held.segments}
    return {
        file: [
            replace(held, problem=held.contradiction) if held.contradiction else held
            for held in structures
            if held.name in present
        ]
        for file, structures in kept_by_config(contents, config).items()
    }


def _declared_values(config: Config) -> set[str]:
    return {plain(selector.text) for selectors in config.everyone.structures.values() for selector in selectors}


def _configured_names(config: Config) -> list[str]:
    return [name for section in (config.everyone, *config.raters.values()) for name in section.structures]


def side_of(name: str) -> str:
    """Return `l` or `r` if a word of the name gives a side of the body, or else an empty text."""
    return next((word[0] for word in plain(name).split() if word in _SIDE_WORDS), "")


def _by_spelling(contents: Contents, configured: Sequence[str], settled: Settled) -> Renaming:
    """Give names that differ only in case and separators one spelling: the config's, the kept, or the commonest."""
    counts = name_counts(contents)
    commonest_first = sorted(counts, key=lambda name: (-counts[name], name))
    preferred: dict[str, str] = settled.topic("spellings")
    preferred |= {compact(name): name for name in reversed(configured)}
    for name in commonest_first:
        preferred.setdefault(compact(name), name)
    return {name: preferred[compact(name)] for name in counts}


def _joining_kept(contents: Contents, proposal: Mapping[str, str], kept: dict[str, str]) -> Renaming:
    """Return the kept renaming, extended to new names. Each joins a kept name if the proposal matches it with one."""
    earlier = dict(kept)
    for name in sorted(name_counts(contents).keys() - earlier.keys()):
        target = proposal.get(name, name)
        matched = [target, *sorted(other for other in proposal if proposal[other] == target)]
        kept[name] = next((earlier[other] for other in matched if other in earlier), target)
    return {name: kept[name] for name in name_counts(contents)}


def _contradicted(structures: list[FileStructure], file: SurveyedFile, how: str) -> list[FileStructure]:
    return [replace(held, contradiction=f"{file.entry.mask.path}: {how} {_ADVICE}") for held in structures]


def _unless_told_apart(contents: Contents, renaming: Renaming) -> Contents:
    """Fail the files of a rater who uses, in one case, two names that were settled to be one structure."""
    old_names = sets_by_key(((_read(file), renaming[held.name]), held.name) for file, held in with_files(contents))
    checked = dict(contents)
    for file, held in with_files(contents):
        if len(names := old_names[_read(file), renaming[held.name]]) > 1:
            how = f"its rater tells {listed(map(repr, names))} apart, which so far were one structure."
            checked[file] = _contradicted(contents[file], file, how)
    return checked


def _read(file: SurveyedFile) -> tuple[str, str, str]:
    """Return a key for one rater's one pass over a case."""
    return file.entry.case, file.entry.rater, file.entry.read


def _matched_by_code(contents: Contents, configured: Sequence[str], settled: Settled, notes: list[str]) -> Contents:
    matches = list(_by_code(contents, configured))
    proposal = {old: new for _, renaming in matches for old, new in renaming.items()}
    renaming = _joining_kept(contents, proposal, settled.topic(_BY_CODE))
    contents = _unless_told_apart(contents, renaming)
    for code, names in matches:
        reason = f"Matched by the code {code.scheme} {code.value} ({code.meaning})"
        contents = _renamed(contents, {name: renaming.pop(name) for name in names}, reason, notes)
    return _renamed(contents, renaming, "Matched by code in an earlier run", notes)


def _matched_by_label_value(contents: Contents, settled: Settled, notes: list[str]) -> Contents:
    kept = settled.topic(_BY_VALUE)
    earlier = {(old, new) for old, new in kept.items() if old != new}
    renaming = _joining_kept(contents, _by_label_value(contents), kept)
    contents = _unless_told_apart(contents, renaming)
    for file, structures in contents.items():
        for pair in _named_values(file, structures):
            for match in earlier:
                if len(set(pair) & set(match)) == 1:
                    how = f"it has '{pair[1]}' as {pair[0]}, but so far {match[0]} has stood for '{match[1]}'."
                    contents[file] = _contradicted(structures, file, how)
    return _renamed(contents, renaming, "Matched by label value", notes)


def _named_values(file: SurveyedFile, structures: Sequence[FileStructure]) -> Iterator[tuple[str, str]]:
    """Yield, for each value that a label map names itself, what it would be called without its name, and the name."""
    # In a format whose segments may overlap, their numbers only count them, and are no label values.
    if len(file.content.segments) > 1 and "overlap" not in format_named(file.entry.mask.format).can:
        for held in structures:
            if any(segment.structure.name for segment in held.segments):
                yield f"label-{held.structure.label}", held.name


def _by_code(contents: Contents, configured: Sequence[str]) -> Iterator[tuple[Code, Renaming]]:
    """Yield each code that several names share, with the renaming that makes them one.

    Names stay apart if a rater used two of them in one case, if the config lists two of them, if they name
    different sides or regions, or if one of them also occurs with another code.
    """
    names_of_concept: defaultdict[tuple[object, ...], set[str]] = defaultdict(set)
    code_of_concept: dict[tuple[object, ...], Code] = {}
    structures = [held.structure for held in all_structures(contents)]
    sites_of_code = sets_by_key((one.code[:2], _site_of(one)) for one in structures if one.code and one.region)
    names_of_read = sets_by_key((_read(file), held.name) for file, held in with_files(contents))
    for held in all_structures(contents):
        code, modifier = held.structure.code, held.structure.modifier
        if code:
            # The wording of a code's meaning is free, so only its value and scheme identify it.
            concept: tuple[object, ...] = (code.value, code.scheme, modifier and (modifier.value, modifier.scheme))
            # While a code has only one region, it also matches the masks of raters who state none.
            if len(sites_of_code[code[:2]]) > 1:
                concept += (_site_of(held.structure),)
            names_of_concept[concept].add(held.name)
            code_of_concept[concept] = code

    counts = name_counts(contents)
    known_to_differ = {frozenset(names) for names in (*names_of_read.values(), configured)}
    concept_counts = Counter(name for names in names_of_concept.values() for name in names)
    for concept, names in names_of_concept.items():
        used_together = any(len(names & different) > 1 for different in known_to_differ)
        has_both_sides = len(set(map(side_of, names)) - {""}) > 1
        has_other_codes = any(concept_counts[name] > 1 for name in names)
        if len(names) == 1 or used_together or has_both_sides or has_other_codes:
            continue
        code = code_of_concept[concept]
        meaning = plain(code.meaning)
        best = min(names, key=lambda name: (name not in configured, -counts[name], plain(name) != meaning, name))
        yield code, dict.fromkeys(names, best)


def _by_label_value(contents: Contents) -> Renaming:
    """Give the values of label maps that lost their names those of the maps that kept theirs, where these all agree."""
    pairs = {pair for file, structures in contents.items() for pair in _named_values(file, structures)}
    used = sets_by_key(((file.entry.case, file.entry.rater), held.name) for file, held in with_files(contents))
    pair_counts = Counter(name for pair in pairs for name in pair)
    present = name_counts(contents)
    renaming = {}
    for numbered, name in pairs:
        is_one_to_one = pair_counts[numbered] == 1 and pair_counts[name] == 1
        if numbered in present and is_one_to_one:
            used_together = any(names.issuperset((numbered, name)) for names in used.values())
            if not used_together:
                renaming[numbered] = name
    return renaming


def _renamed(contents: Contents, renaming: Mapping[str, str], reason: str, notes: list[str]) -> Contents:
    """Return the contents with the renaming applied, and note each change with its reason."""
    changes = {old: new for old, new in renaming.items() if old != new}
    if not changes:
        return contents
    for name in sorted(set(changes.values())):
        old_names = listed(repr(old) for old, new in changes.items() if new == name)
        notes.append(f"{reason}: {old_names} as '{name}'.")
    return rewritten(contents, lambda _, held: held.named(changes.get(held.name, held.name)))


def _with_binary_masks_named(contents: Contents, settled: Settled, notes: list[str]) -> Contents:
    """Name the masks of each rater who names none, if the others name just one structure in the same cases."""
    with_names = [(file.entry, held.name) for file, held in with_files(contents) if not held.unnamed]
    names_of_case = sets_by_key((entry.case, name) for entry, name in with_names)
    raters_with_names = {entry.rater for entry, _ in with_names}
    possible_names: defaultdict[str, set[str]] = defaultdict(set)
    for file, structures in contents.items():
        if structures and file.entry.rater not in raters_with_names:
            possible_names[file.entry.rater] |= names_of_case[file.entry.case]

    # For each rater, the kept answer is the name that their masks go by, or None if the others could not tell.
    kept = settled.topic(_BINARY_MASKS)
    earlier = dict(kept)
    for rater, possible in possible_names.items():
        kept.setdefault(rater, min(possible, default=UNNAMED) if len(possible) < 2 else None)
    for rater in raters_with_names:
        kept.setdefault(rater, None)
    contents = dict(contents)
    for file, structures in contents.items():
        usual = earlier.get(file.entry.rater)
        others = names_of_case[file.entry.case] - {usual}
        if usual and others and any(held.unnamed for held in structures):
            how = f"it has no name, so it would be '{usual}' as before, but this case has {listed(others)}."
            contents[file] = _contradicted(structures, file, how)

    with_unnamed = {file.entry.rater for file, held in with_files(contents) if held.unnamed}
    name_of_rater = {rater: kept[rater] for rater in with_unnamed if kept.get(rater) not in (None, UNNAMED)}
    for name in sorted(set(name_of_rater.values())):
        raters = listed(rater for rater in name_of_rater if name_of_rater[rater] == name)
        notes.append(
            f"The masks of {raters} have no name, and were taken for '{name}', the only structure beside them."
        )

    def named(file: SurveyedFile, held: FileStructure) -> FileStructure:
        return held.named(name_of_rater.get(file.entry.rater, held.name)) if held.unnamed else held

    return rewritten(contents, named)


def _site_of(structure: Structure) -> str:
    """Return a key for the coded region and side of a structure, which is empty if it has neither."""
    return " ".join(f"{code.scheme}:{code.value}" for code in _site_codes(structure))


def _split_by_site(contents: Contents, configured: Collection[str], settled: Settled, notes: list[str]) -> Contents:
    """Return the contents with the site added to each name that stands for structures at several sites.

    A name that the config lists stays, and so does one that was settled while it had only one site. A mask that
    states no site goes with the others of its name in its case, if they agree on one.
    """
    wording: defaultdict[str, dict[str, str]] = defaultdict(dict)
    sites_in_case: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for file, held in with_files(contents):
        site = _site_of(held.structure)
        if site and held.name not in configured:
            meanings = (code.meaning or code.value for code in _site_codes(held.structure))
            wording[held.name].setdefault(site, " ".join(meanings))
            sites_in_case[file.entry.case, held.name].add(site)

    new_names: dict[str, dict[str, str]] = {}
    for name, sites in sorted(wording.items()):
        # Raters who code one place in two ways, as two schemes do, mostly word it alike.
        places = {words.casefold(): words for words in sorted(sites.values(), reverse=True)}
        kept = new_names[name] = settled.decide(_SITES, name, {})
        is_single = len(places) == 1 and not kept
        for site, words in sorted(sites.items()):
            alike = (kept[other] for other in list(kept) if sites.get(other, "").casefold() == words.casefold())
            kept.setdefault(site, next(alike, name if is_single else f"{name} ({places[words.casefold()]})"))
        if len({kept[site] for site in sites}) > 1:
            notes.append(
                f"'{name}' lies at several sites, which were kept apart: {listed(kept[site] for site in sites)}. "
                "If they are one structure, list that name under [structures] in a --config."
            )

    def named(file: SurveyedFile, held: FileStructure) -> FileStructure:
        if held.name not in new_names:
            return held
        own = _site_of(held.structure)
        sites = {own} if own else sites_in_case[file.entry.case, held.name]
        names = {new_names[held.name][site] for site in sites}
        return held.named(names.pop()) if len(names) == 1 else held

    return rewritten(contents, named)


def _site_codes(structure: Structure) -> list[Code]:
    # A side may qualify the region or the structure's own code, and means the same either way.
    codes = (structure.region, structure.region_modifier, structure.modifier)
    return list(dict.fromkeys(code for code in codes if code))
