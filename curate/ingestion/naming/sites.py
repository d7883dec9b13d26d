"""Keeping apart structures that share a name or a code, but lie in different places, such as two organs' masses."""

from collections import defaultdict
from collections.abc import Collection

from curate.ingestion.naming.contents import Contents, FileStructure
from curate.model import Code, Structure
from curate.settled import Settled
from curate.text import listed

SITES = "sites"
"""Under this topic, each name has the name that it takes at each site."""


def site_of(structure: Structure) -> str:
    """Return a key for the coded region and side of a structure, which is empty if it has neither."""
    return " ".join(f"{code.scheme}:{code.value}" for code in _site_codes(structure))


def split_by_site(contents: Contents, configured: Collection[str], settled: Settled, notes: list[str]) -> Contents:
    """Return the contents with the site added to each name that stands for structures at several sites.

    A name that the config lists stays, and so does one that was settled while it had only one site. A mask that
    states no site goes with the others of its name in its case, if they agree on one.
    """
    wording: defaultdict[str, dict[str, str]] = defaultdict(dict)
    sites_in_case: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for file, structures in contents.items():
        for held in structures:
            site = site_of(held.structure)
            if site and held.name not in configured:
                meanings = (code.meaning or code.value for code in _site_codes(held.structure))
                wording[held.name].setdefault(site, " ".join(meanings))
                sites_in_case[file.entry.case, held.name].add(site)

    new_names: dict[str, dict[str, str]] = {}
    for name, sites in sorted(wording.items()):
        # Raters who code one place in two ways, as two schemes do, mostly word it alike.
        places = {words.casefold(): words for words in sorted(sites.values(), reverse=True)}
        kept = new_names[name] = settled.decide(SITES, name, {})
        is_single = len(places) == 1 and not kept
        for site, words in sorted(sites.items()):
            alike = (kept[other] for other in list(kept) if sites.get(other, "").casefold() == words.casefold())
            kept.setdefault(site, next(alike, name if is_single else f"{name} ({places[words.casefold()]})"))
        if len({kept[site] for site in sites}) > 1:
            notes.append(
                f"'{name}' lies at several sites, which were kept apart: {listed(kept[site] for site in sites)}. "
                "If they are one structure, list that name under [structures] in a --config."
            )

    def named(case: str, held: FileStructure) -> FileStructure:
        if held.name not in new_names:
            return held
        own = site_of(held.structure)
        names = {new_names[held.name][site] for site in ({own} if own else sites_in_case[case, held.name])}
        return held.named(names.pop()) if len(names) == 1 else held

    return {file: [named(file.entry.case, held) for held in structures] for file, structures in contents.items()}


def _site_codes(structure: Structure) -> list[Code]:
    # A side may qualify the region or the structure's own code, and means the same either way.
    codes = (structure.region, structure.region_modifier, structure.modifier)
    return list(dict.fromkeys(code for code in codes if code))
