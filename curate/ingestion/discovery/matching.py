"""From patterns to entries."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from curate.errors import UsageError
from curate.formats import Found
from curate.ingestion.config import Config
from curate.ingestion.discovery.case_images import CaseImages, Match, Stack, case_columns, stacked
from curate.ingestion.discovery.catalogue import Catalogue, DataFile
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.patterns import FIELDS, IMAGE_FIELDS, Fields, Pattern
from curate.ingestion.discovery.roles import names_from_paths
from curate.ingestion.discovery.variants import with_cases_joined, with_renamed_cases_returned, with_versions_refused
from curate.ingestion.groups import sets_by_key
from curate.ingestion.options import PATTERNS
from curate.manifest.splits import split_named
from curate.model import Role
from curate.text import listed, without_numbers

REFERENCE = "reference"
"""The rater of gold masks whose pattern has no {rater}."""


@dataclass(frozen=True)
class Layout:
    """The patterns that say what the files of a folder are."""

    masks: Sequence[Pattern] = ()
    images: Sequence[Pattern] = ()
    references: Sequence[Pattern] = ()
    ignore: Sequence[Pattern] = ()
    candidates: Sequence[Pattern] = ()

    @staticmethod
    def of(config: Config, root: Path) -> Layout:
        """Parse the patterns of a config."""
        patterns = {}
        for kind in PATTERNS:
            allowed = IMAGE_FIELDS if kind == "images" else FIELDS
            patterns[kind] = [Pattern.parse(text, root, allowed) for text in config.patterns.get(kind, ())]
        return Layout(**patterns)

    @property
    def roles(self) -> dict[Pattern, Role | None]:
        """Each pattern of mask files, with the role that it gives them. None leaves the role to the file."""
        roles: dict[Pattern, Role | None] = dict.fromkeys(self.candidates, Role.CANDIDATE)
        roles |= dict.fromkeys(self.references, Role.REFERENCE)
        return roles | {pattern: None for pattern in self.masks if pattern not in roles}

    @property
    def patterns(self) -> list[Pattern]:
        """The patterns of all files that are to be used."""
        return [*self.roles, *self.images]

    @property
    def named_raters(self) -> set[str]:
        """The raters whom a pattern spells out. The user means them, whatever their names or masks suggest."""
        return {pattern.last_text for pattern in self.masks if "rater" not in pattern.fields}

    def __str__(self) -> str:
        """Return the patterns as options that can be pasted into a shell."""
        quoted = ((kind, pattern.text.replace("'", "'\\''")) for kind in PATTERNS for pattern in getattr(self, kind))
        return " ".join(f"--{kind} '{text}'" for kind, text in quoted)


@dataclass(frozen=True)
class Matched:
    """What the patterns of a layout found."""

    entries: list[Entry]
    images: CaseImages
    used: set[Pattern]
    """The patterns that some file fits."""


def match(catalogue: Catalogue, layout: Layout, notes: list[str]) -> Matched:
    """Give each file to the pattern that describes it most exactly, and make an entry of each mask."""
    masks, image_matches = _with_distinct_cases(*_masks_and_images(catalogue, layout))
    images = CaseImages(catalogue, image_matches)
    needs_names = any(mask.file.found and "rater" not in mask.fields for mask in masks)
    masks = _with_cases_from_folders(masks, images.cases)
    cases = {mask.file: mask.fields["case"] for mask in masks if "case" in mask.fields}
    path_names = names_from_paths(catalogue, cases, notes) if needs_names else {}
    roles = layout.roles
    entries = [
        entry
        for stack in stacked(masks)
        for entry in _entries(stack, roles[stack.match.pattern], path_names.get(stack.match.file), images)
    ]
    entries = with_cases_joined(entries, images.cases, notes)
    entries = with_renamed_cases_returned(entries, set(images.cases), notes)
    entries = with_versions_refused([images.attached(entry) for entry in entries], layout.named_raters)
    return Matched(entries, images, {one.pattern for one in (*masks, *image_matches)})


def best_match(file: DataFile, patterns: Sequence[Pattern], cases: Collection[str] = ()) -> Match | None:
    """Return the match with most fixed text, and then with most fields, so that `**/*.dcm` takes only what is left."""
    matches = [Match(file, pattern, parses) for pattern in patterns if (parses := file.parses(pattern, cases))]
    return max(matches, key=lambda match: (match.pattern.weight, len(match.fields)), default=None)


def check_patterns_used(catalogue: Catalogue, layout: Layout, used: Collection[Pattern], notes: list[str]) -> None:
    """Stop if no pattern of some kind fits any file, and note it if only some of them fit none."""
    for kind in PATTERNS:
        patterns = getattr(layout, kind)
        idle = [pattern for pattern in patterns if pattern not in used]
        if kind == "ignore" or not idle:
            continue
        message = f"No file in {catalogue.root} fits {Layout(**{kind: idle})}."
        if len(idle) == len(patterns):
            raise UsageError(f"{message} {_advice(catalogue, kind, idle[0])}")
        notes.append(message)


def _advice(catalogue: Catalogue, kind: str, pattern: Pattern) -> str:
    """Say why a pattern may fit no file."""
    suffix = Path(pattern.text).suffix.lower()
    alike = [file for file in catalogue.files if file.name.lower().endswith(suffix)]
    is_unknown_format = bool(suffix) and any(path.suffix.lower() == suffix for path in catalogue.others)
    holds_only_images = bool(alike) and not any(file.may_be_mask for file in alike)
    if is_unknown_format or (holds_only_images and kind != "images"):
        return f"Its {suffix} files cannot be read as {kind}; the formats are in docs/reference/formats.md."
    names = [file.name for file in alike or catalogue.files]
    return (
        f"It holds files such as {listed(names[:: len(names) // 3 + 1]) or 'none'}. A pattern spells "
        "out the whole path from that folder; write {case}/{case2} for a case that takes two folders."
    )


def _masks_and_images(catalogue: Catalogue, layout: Layout) -> tuple[list[Match], list[Match]]:
    """Return the matches of masks and of images. A file that fits both kinds of pattern is in one list only."""

    def matches(files: Sequence[DataFile], patterns: Sequence[Pattern], cases: set[str]) -> dict[DataFile, Match]:
        return {file: found for file in files if (found := best_match(file, patterns, cases))}

    possible_masks, mask_patterns = [file for file in catalogue.files if file.may_be_mask], list(layout.roles)
    as_image = matches([file for file in catalogue.files if file.may_be_image], layout.images, set())
    as_mask = matches(possible_masks, mask_patterns, _cases(as_image))
    if any("channel" in pattern.fields for pattern in layout.images):
        # A name such as `p1_t1_gd` splits into {case} and {channel} where that gives a case that has masks.
        image_weights = {file: image.pattern.weight for file, image in as_image.items()}
        annotated = _cases(
            {file: one for file, one in as_mask.items() if one.pattern.weight > image_weights.get(file, -1)}
        )
        as_image = matches(list(as_image), layout.images, annotated)
    if rather_masks := _rather_masks(as_mask, as_image):
        as_image = {file: image for file, image in as_image.items() if file not in rather_masks}
        as_mask = matches(possible_masks, mask_patterns, _cases(as_image))
    masks = with_one_parse([mask for file, mask in as_mask.items() if file not in as_image])
    return masks, list(as_image.values())


def _with_distinct_cases(masks: list[Match], images: list[Match]) -> tuple[list[Match], list[Match]]:
    """Begin the cases' names with their patient or split, if cases of different ones would otherwise share a name.

    A pattern with {patient} and no {case} has one case for each patient.
    """
    matches = [
        replace(one, parses=[{"case": one.fields["patient"], **one.fields}]) if "patient" in one.fields else one
        for one in (*masks, *images)
    ]
    for field in ("patient", "split"):
        prefixes = [_prefix(one.fields, field) for one in matches]
        pairs = {(one.fields["case"], prefix) for one, prefix in zip(matches, prefixes) if prefix}
        if len(pairs) > len({case for case, _ in pairs}):
            matches = [
                replace(one, parses=[{**one.fields, "case": f"{prefix}/{one.fields['case']}"}]) if prefix else one
                for one, prefix in zip(matches, prefixes)
            ]
    return matches[: len(masks)], matches[len(masks) :]


def _prefix(fields: Fields, field: str) -> str:
    """Return a case's patient or split. `train` and `Training-400` are one split."""
    text = fields.get(field, "") if "case" in fields else ""
    return (split_named(text) or text) if field == "split" else text


def _cases(matches: Mapping[DataFile, Match]) -> set[str]:
    return {match.fields["case"] for match in matches.values() if "case" in match.fields}


def _rather_masks(as_mask: Mapping[DataFile, Match], as_image: Mapping[DataFile, Match]) -> set[DataFile]:
    """Return the masks among the files that fit both kinds of pattern, as `01_a.png` fits `{case}.png` too."""
    both, imaged = as_mask.keys() & as_image.keys(), _cases(as_image)
    mask_case = {file: as_mask[file].fields.get("case") for file in both}
    image_case = {file: as_image[file].fields.get("case", "") for file in both}
    better_described = {file for file in both if as_mask[file].pattern.weight > as_image[file].pattern.weight}

    # `01_a.png` lies beside an image `01.png`. It is an image itself only if the known raters drew on it.
    beside_an_image = {file for file in both if mask_case[file] in imaged and mask_case[file] != image_case[file]}
    sure_cases = imaged - {image_case[file] for file in beside_an_image}
    drawn = {(mask.fields.get("case", ""), mask.fields.get("rater")) for mask in as_mask.values()}
    raters = {rater for case, rater in drawn if case in sure_cases}
    annotated = {case for case, rater in drawn if rater in raters}
    not_drawn_on = {file for file in beside_an_image if image_case[file] not in annotated}

    # `03_a.png` has lost its image: it has a known rater, and is not named like the cases that have masks.
    case_forms = {without_numbers(case) for case in imaged & annotated}
    without_image = {
        file
        for file in both
        if as_mask[file].fields.get("rater") in raters and without_numbers(image_case[file]) not in case_forms
    }
    return better_described | not_drawn_on | without_image


def with_one_parse(matches: Sequence[Match]) -> list[Match]:
    """Where a name splits in several ways, prefer a rater known from plainer names, then work that others did too."""

    def task(fields: Fields) -> tuple[str | None, ...]:
        return fields.get("case"), fields.get("structure")

    known_raters = {match.fields.get("rater") for match in matches if len(match.parses) == 1}
    raters_of = sets_by_key((task(fields), fields.get("rater")) for match in matches for fields in match.parses)

    def support(fields: Fields) -> tuple[bool, bool]:
        return fields.get("rater") in known_raters, len(raters_of[task(fields)]) > 1

    return [replace(one, parses=[max(one.parses, key=support)]) if len(one.parses) > 1 else one for one in matches]


def _with_cases_from_folders(masks: Sequence[Match], imaged: Collection[str]) -> list[Match]:
    """Put a SEG whose series is missing into the imageless case in whose folder it lies."""
    imageless = {mask.fields["case"] for mask in masks if "case" in mask.fields} - set(imaged)

    def placed(mask: Match) -> Match:
        if "case" in mask.fields or not mask.file.found or mask.file.found[0].image:
            return mask
        cases = imageless.intersection(mask.file.stem.split("/"))
        return replace(mask, parses=[{**mask.fields, "case": cases.pop()}]) if len(cases) == 1 else mask

    return [placed(mask) for mask in masks]


def _entries(stack: Stack, role: Role | None, path_name: str | None, images: CaseImages) -> Iterator[Entry]:
    """Yield the entry of a mask; or several, if it is a SEG that spans several images. Fields go before content."""
    fields, file = stack.match.fields, stack.match.file
    if file.problem and "case" not in fields:
        return
    for found in file.found or [Found("", stack.source, None)]:
        default_rater = REFERENCE if role and role.is_gold else path_name or found.rater
        default_read = "1" if "rater" in fields else found.read
        case = fields.get("case") or images.case_of(found)
        named_image = images.channel(case, fields["channel"]) if "channel" in fields else None
        yield Entry(
            case=case,
            rater=fields.get("rater") or default_rater or stack.match.pattern.last_text,
            mask=found.mask,
            image=found.image or named_image,
            role=role or found.role,
            read=fields.get("read") or default_read,
            structure=fields.get("structure", ""),
            part=fields.get("part", ""),
            slices=stack.slices,
            problem=stack.problem,
            extra=case_columns(fields),
        )
