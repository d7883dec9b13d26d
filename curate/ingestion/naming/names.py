"""One name for each structure: as the table or the config says, or else by spelling, code and value."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from curate.errors import UsageError
from curate.formats import format_named
from curate.ingestion.config import Config, Section, Selector
from curate.ingestion.naming.pieces import UNNAMED, Piece, pieces_of
from curate.ingestion.survey import Surveyed
from curate.model import Code
from curate.text import compact, listed, plain

type Pieces = dict[Surveyed, list[Piece]]


def name_structures(files: Sequence[Surveyed], config: Config, notes: list[str]) -> Pieces:
    declared = {plain(selector.text) for selectors in config.everyone.structures.values() for selector in selectors}
    pieces = pieces_of(files, declared, notes)
    values = {alias for own in pieces.values() for piece in own for alias in piece.aliases if alias.isdecimal()}
    pieces = {file: _selected(file, own, values) for file, own in pieces.items()}
    pieces = _configured(pieces, config, notes)
    chosen = [name for section in (config.everyone, *config.raters.values()) for name in section.structures]
    pieces = _renamed(pieces, _by_spelling(pieces, chosen), "Matched by name", notes)
    for code, names in _by_code(pieces, chosen):
        pieces = _renamed(pieces, names, f"Matched by the code {code.scheme} {code.value} ({code.meaning})", notes)
    pieces = _renamed(pieces, _by_value(pieces), "Matched by label value", notes)
    pieces = _adopted(pieces, notes)
    _check_keep(pieces, config)
    drawn = {piece.structure.name for own in pieces.values() for piece in own if piece.segments}
    return {
        file: [piece for piece in own if piece.structure.name in drawn and _kept(piece, config, file.entry.rater)]
        for file, own in pieces.items()
    }


def _selected(file: Surveyed, pieces: list[Piece], values: Collection[str]) -> list[Piece]:
    """What a table's row picks from its file. A label value that only other files hold is absent from this one."""
    entry = file.entry
    if not entry.segments:
        return pieces
    picked = []
    for text in entry.segments:
        own = [replace(piece, doubt="") for piece in pieces if Selector(text).picks(piece.aliases)]
        if not own and pieces:
            is_value = text in values and not any(segment["structure"][0] for segment in file.file["segments"])
            held = listed(piece.structure.name for piece in pieces)
            doubt = f"{entry.mask.path}: it has no segment '{text}', only {held}. Correct the table."
            own = [Piece(pieces[0].structure, (), frozenset(), text, doubt="" if is_value else doubt)]
        picked += own
    if not entry.structure:
        return picked
    aliases = frozenset({plain(entry.structure)})
    return [replace(piece.named(entry.structure), aliases=aliases, unnamed=False) for piece in picked]


def _configured(pieces: Pieces, config: Config, notes: list[str]) -> Pieces:
    used: set[Selector] = set()

    def picked(selectors: Sequence[Selector], aliases: frozenset[str]) -> bool:
        hits = [selector for selector in selectors if selector.picks(aliases)]
        used.update(hits)
        return bool(hits)

    @cache
    def targets(rater: str, aliases: frozenset[str]) -> list[str] | None:
        """None leaves a piece as it is. A rater's own rules replace everyone's."""
        own, everyone = config.of(rater), config.everyone
        replaced = set(map(plain, own.structures))
        shared = {name: selectors for name, selectors in everyone.structures.items() if plain(name) not in replaced}
        names = [name for name, selectors in own.structures.items() if picked(selectors, aliases)]
        if picked(own.drop, aliases) or names:
            # Their tumour is still part of an organ that everyone's rules define to hold the tumour.
            parts = [set(some) for name, some in everyone.structures.items() if plain(name) in map(plain, names)]
            return names + [name for name, some in shared.items() if any(part < set(some) for part in parts)]
        names = [name for name, selectors in shared.items() if picked(selectors, aliases)]
        return names if picked(everyone.drop, aliases) or names else None

    def mapped(rater: str, piece: Piece) -> list[Piece]:
        names = targets(rater, piece.aliases)
        return [piece] if names is None else [replace(piece.named(name), unnamed=False, doubt="") for name in names]

    result = {file: [new for old in own for new in mapped(file.entry.rater, old)] for file, own in pieces.items()}
    sections: list[Section] = [config.everyone, *config.raters.values()]
    given = {one for section in sections for some in (section.drop, *section.structures.values()) for one in some}
    if idle := given - used:
        notes.append(f"No file holds what the config calls {listed(repr(selector.text) for selector in idle)}.")
    return result


def _check_keep(pieces: Pieces, config: Config) -> None:
    """A mistyped name would cost the structure that was meant."""
    names = {alias for own in pieces.values() for piece in own for alias in piece.aliases}
    names.update(map(plain, _counts(pieces)))
    for section in (config.everyone, *config.raters.values()):
        if pieces and (idle := [repr(selector.text) for selector in section.keep if not selector.picks(names)]):
            raise UsageError(f"The config keeps {listed(idle)}, but the structures are: {listed(_counts(pieces), 20)}.")


def _kept(piece: Piece, config: Config, rater: str) -> bool:
    keep = config.of(rater).keep or config.everyone.keep
    return not keep or any(selector.picks({plain(piece.structure.name), *piece.aliases}) for selector in keep)


def _counts(pieces: Pieces) -> Counter[str]:
    return Counter(piece.structure.name for own in pieces.values() for piece in own)


def _by_spelling(pieces: Pieces, chosen: Sequence[str]) -> dict[str, str]:
    """The config's spelling, or else the commonest."""
    counts = _counts(pieces)
    best: dict[str, str] = {}
    for name in [*chosen, *sorted(counts, key=lambda name: (-counts[name], name))]:
        best.setdefault(compact(name), name)
    return {name: best[compact(name)] for name in counts}


def _by_code(pieces: Pieces, chosen: Sequence[str]) -> Iterator[tuple[Code, dict[str, str]]]:
    """Names that share a code, unless some rater used two of them for one case, or the config tells them apart."""
    names: defaultdict[tuple[object, ...], set[str]] = defaultdict(set)
    codes: dict[tuple[object, ...], Code] = {}
    by_rater: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for file, own in pieces.items():
        for structure in (piece.structure for piece in own):
            by_rater[file.entry.case, file.entry.rater, file.entry.read].add(structure.name)
            if structure.code:
                key: tuple[object, ...] = structure.code[:2], structure.modifier and structure.modifier[:2]
                names[key].add(structure.name)
                codes[key] = structure.code
    counts, together = _counts(pieces), {frozenset(own) for own in by_rater.values()}
    meanings = Counter(name for group in names.values() for name in group)
    for key, group in names.items():
        apart = (
            any(len(group & other) > 1 for other in (*together, set(chosen)))
            or len(set(map(side_of, group)) - {""}) > 1
        )
        if len(group) > 1 and not apart and all(meanings[name] == 1 for name in group):
            meaning = plain(codes[key].meaning)
            best = min(group, key=lambda name: (name not in chosen, -counts[name], plain(name) != meaning, name))
            yield codes[key], dict.fromkeys(group, best)


def _by_value(pieces: Pieces) -> dict[str, str]:
    """A label map that lost its names takes them from those that kept theirs, where these all agree."""
    pairs: set[tuple[str, str]] = set()
    by_rater: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for file, own in pieces.items():
        by_rater[file.entry.case, file.entry.rater].update(piece.structure.name for piece in own)
        # Where segments may overlap, their numbers only count them.
        if len(file.file["segments"]) > 1 and "overlap" not in format_named(file.entry.mask.format).can:
            named = (piece.structure for piece in own if any(part["structure"][0] for part in piece.segments))
            pairs.update((f"label-{structure.label}", structure.name) for structure in named)
    uses, present = Counter(name for pair in pairs for name in pair), _counts(pieces)
    sure = (pair for pair in pairs if pair[0] in present and uses[pair[0]] == uses[pair[1]] == 1)
    return dict(pair for pair in sure if not any(names.issuperset(pair) for names in by_rater.values()))


def side_of(name: str) -> str:
    return next((word[0] for word in plain(name).split() if word in ("l", "r", "lt", "rt", "left", "right")), "")


def _renamed(pieces: Pieces, names: Mapping[str, str], how: str, notes: list[str]) -> Pieces:
    changed = {old: new for old, new in names.items() if old != new}
    if not changed:
        return pieces
    for name in sorted(set(changed.values())):
        notes.append(f"{how}: {listed(repr(old) for old, new in changed.items() if new == name)} as '{name}'.")
    return {
        file: [piece.named(changed.get(piece.structure.name, piece.structure.name)) for piece in own]
        for file, own in pieces.items()
    }


def _adopted(pieces: Pieces, notes: list[str]) -> Pieces:
    """A rater's nameless binary masks are of the one structure that others named in the same cases."""
    named: defaultdict[str, set[str]] = defaultdict(set)
    for file, own in pieces.items():
        named[file.entry.case].update(piece.structure.name for piece in own if not piece.unnamed)
    beside: defaultdict[str, set[str]] = defaultdict(set)
    for file, own in pieces.items():
        if any(piece.unnamed for piece in own):
            beside[file.entry.rater] |= named[file.entry.case]
    for file, own in pieces.items():
        if not all(piece.unnamed for piece in own):
            beside.pop(file.entry.rater, None)
    names = {rater: min(some) for rater, some in beside.items() if len(some) == 1 and some != {UNNAMED}}
    for name in sorted(set(names.values())):
        raters = listed(rater for rater in names if names[rater] == name)
        notes.append(
            f"The masks of {raters} have no name, and were taken for '{name}', the only structure beside them."
        )
    return {
        file: [piece.named(names[file.entry.rater]) for piece in own] if file.entry.rater in names else own
        for file, own in pieces.items()
    }
