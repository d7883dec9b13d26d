"""Naming, dropping and keeping structures as the user's table and config file say."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from curate.errors import UsageError
from curate.ingestion.config import Config, Selector
from curate.ingestion.naming.contents import Contents, FileStructure, all_structures, name_counts
from curate.ingestion.survey import SurveyedFile
from curate.text import listed, plain


@dataclass
class NamingRules:
    """What is said about the structures' names, and which of it has applied to some file so far."""

    config: Config
    by_user: Config
    """The config without the names from label tables, which grow with the cohort."""
    used: set[Selector] = field(default_factory=set)

    def notes(self) -> list[str]:
        """Return a note on the names and values that no file had, if there are any."""
        sections = (self.config.everyone, *self.config.raters.values())
        given = {one for section in sections for own in (section.drop, *section.structures.values()) for one in own}
        unused = listed(repr(selector.text) for selector in given - self.used)
        return [f"No file holds what the config calls {unused}."] if unused else []


def selected_by_table(contents: Contents) -> Contents:
    """Return the contents with only the segments that a table's `segment` column picks, where it has one."""
    label_values = {alias for held in all_structures(contents) for alias in held.aliases if alias.isdecimal()}
    return {file: _selected(file, structures, label_values) for file, structures in contents.items()}


def _selected(
    file: SurveyedFile, structures: list[FileStructure], label_values: Collection[str]
) -> list[FileStructure]:
    entry = file.entry
    if not entry.segments:
        return structures
    picked = []
    for wanted in entry.segments:
        matches = [replace(held, problem="") for held in structures if Selector(wanted).picks(held.aliases)]
        if matches or not structures:
            picked += matches
            continue
        # A label value that only other files hold is absent from this one. Anything else is a mistake.
        is_label_map = not any(segment.structure.name for segment in file.content.segments)
        problem = ""
        if not (is_label_map and wanted in label_values):
            names = listed(held.name for held in structures)
            problem = f"{entry.mask.path}: it has no segment '{wanted}', only {names}. Correct the table."
        picked.append(FileStructure(structures[0].structure, (), frozenset(), wanted, problem=problem))
    if not entry.structure:
        return picked
    aliases = frozenset({plain(entry.structure)})
    return [replace(held.named(entry.structure), aliases=aliases, unnamed=False) for held in picked]


def named_by_config(contents: Contents, rules: NamingRules) -> Contents:
    """Return the contents under the names of the config's [structures], and without what it drops."""
    config = rules.config

    def picks(selectors: Sequence[Selector], aliases: frozenset[str]) -> bool:
        hits = [selector for selector in selectors if selector.picks(aliases)]
        rules.used.update(hits)
        return bool(hits)

    @cache
    def new_names(rater: str, aliases: frozenset[str]) -> list[str] | None:
        """Return the structures that this becomes part of, or None if no rule applies. A rater's rules come first."""
        own, everyone = config.of(rater), config.everyone
        replaced = set(map(plain, own.structures))
        shared = {name: selectors for name, selectors in everyone.structures.items() if plain(name) not in replaced}
        names = [name for name, selectors in own.structures.items() if picks(selectors, aliases)]
        if picks(own.drop, aliases) or names:
            # This rater's tumour is still part of an organ that everyone's rules define to hold the tumour.
            plain_names = set(map(plain, names))
            parts = [set(selectors) for name, selectors in everyone.structures.items() if plain(name) in plain_names]
            wholes = [name for name, selectors in shared.items() if any(part < set(selectors) for part in parts)]
            return names + wholes
        names = [name for name, selectors in shared.items() if picks(selectors, aliases)]
        if picks(everyone.drop, aliases) or names:
            return names
        return None

    result: Contents = {file: [] for file in contents}
    for file, structures in contents.items():
        for held in structures:
            names = new_names(file.entry.rater, held.aliases)
            if names is None:
                result[file].append(held)
            else:
                result[file] += [replace(held.named(name), unnamed=False, problem="") for name in names]
    return result


def kept_by_config(contents: Contents, config: Config) -> Contents:
    """Return only the structures that the config's `keep` lists, if it has one."""
    _check_keep(contents, config)
    result = {}
    for file, structures in contents.items():
        keep = config.of(file.entry.rater).keep or config.everyone.keep
        result[file] = [
            held
            for held in structures
            if not keep or any(selector.picks({plain(held.name), *held.aliases}) for selector in keep)
        ]
    return result


def _check_keep(contents: Contents, config: Config) -> None:
    """Refuse a name under `keep` that matches nothing, since a typing error would cost the structure that was meant."""
    if not contents:
        return
    names = name_counts(contents)
    aliases = {alias for held in all_structures(contents) for alias in held.aliases} | set(map(plain, names))
    for section in (config.everyone, *config.raters.values()):
        unmatched = [repr(selector.text) for selector in section.keep if not selector.picks(aliases)]
        if unmatched:
            raise UsageError(f"The config keeps {listed(unmatched)}, but the structures are: {listed(names, 20)}.")
