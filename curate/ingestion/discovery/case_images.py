"""Files that patterns matched: slices joined into stacks, and the images of each case."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from curate.files import content_hash
from curate.formats import Found, Source, format_named
from curate.ingestion.discovery.catalogue import Catalogue, DataFile
from curate.ingestion.discovery.entry import Entry, identity
from curate.ingestion.discovery.patterns import Fields, Pattern
from curate.ingestion.groups import lists_by_key
from curate.manifest.row import ChannelFile
from curate.text import listed, natural


@dataclass(frozen=True, slots=True)
class Match:
    """A file, and the pattern that describes it."""

    file: DataFile
    pattern: Pattern
    parses: Sequence[Fields]
    """The ways in which the pattern splits the file's name, the likeliest first."""

    @property
    def fields(self) -> Fields:
        return self.parses[0]


@dataclass(frozen=True, slots=True)
class Stack:
    """An image or a mask: one file, one series, or pictures that differ only in {slice}."""

    match: Match
    """The match of its first file."""
    source: Source
    slices: tuple[int, ...]
    """The numbers in the names of its pictures."""
    problem: str


def stacked(matches: Sequence[Match]) -> Iterator[Stack]:
    """Yield each image or mask once. Files that differ only in {slice} are joined in numeric order."""
    groups: defaultdict[tuple[object, ...], list[Match]] = defaultdict(list)
    for match in matches:
        if "slice" in match.fields and not match.file.discovered:
            others = sorted((name, value) for name, value in match.fields.items() if name != "slice")
            groups[match.pattern, match.file.source.format, *others].append(match)
        else:
            yield Stack(match, match.file.source, (), match.file.problem)
    for group in groups.values():
        group.sort(key=lambda match: int(match.fields["slice"]))
        numbers = tuple(int(match.fields["slice"]) for match in group)
        first = group[0].file.source
        problem = ""
        if len(set(numbers)) < len(numbers):
            problem = f"{first.path}: two files of its stack have one slice number. Narrow the pattern."
        elif len(numbers) > 1 and "stack" not in format_named(first.format).can:
            problem = f"{first.path}: {first.format} files cannot be stacked as slices. Use {{case2}} for {{slice}}."
        yield Stack(
            group[0], Source(first.format, tuple(match.file.source.files[0] for match in group)), numbers, problem
        )


class CaseImages:
    """The images of each case, from the files that the patterns of images matched."""

    def __init__(self, catalogue: Catalogue, matches: Sequence[Match]) -> None:
        self._catalogue = catalogue
        self._discovered = {identity(file.source): file for file in catalogue.files if file.folder is not None}
        self._referred_to = {
            identity(found.image): found.case for file in catalogue.files for found in file.found if found.image
        }
        candidates: defaultdict[str, list[Stack]] = defaultdict(list)
        for image in stacked(matches):
            case = image.match.fields.get("case") or self._referred_to.get(identity(image.source))
            candidates[case or catalogue.root.name].append(image)
        by_channel = {case: self._by_channel(images) for case, images in candidates.items()}
        if any(_fits_several_patterns(channels.get("", ())) for channels in by_channel.values()):
            by_channel = {case: _named_after_patterns(channels) for case, channels in by_channel.items()}
        self._images = {
            case: {name: self._only(channels[name]) for name in channels} for case, channels in by_channel.items()
        }
        self._cases = {
            identity(image.source): case
            for case, channels in self._images.items()
            for image in channels.values()
            if not image.problem
        }

    @property
    def cases(self) -> list[str]:
        """The cases that have an image."""
        return list(self._images)

    def case_of(self, found: Found) -> str:
        """Return the case of a mask whose pattern has no {case}."""
        if found.case and found.image:
            return self._cases.get(identity(found.image), found.case)
        if found.case:
            return found.case
        return self.cases[0] if len(self._images) == 1 else self._catalogue.root.name

    def channel(self, case: str, name: str) -> Source | None:
        """Return the case's image of this name, if it has one."""
        image = self._images.get(case, {}).get(name)
        return image.source if image else None

    def attached(self, entry: Entry) -> Entry:
        """Return the entry with its case's images, unless it has its own, and with what their paths say of the case."""
        images = self._images.get(entry.case, {})
        for image in images.values():
            entry = replace(entry, extra={**case_columns(image.match.fields), **entry.extra})
        if entry.channels or not (images or entry.image):
            return entry
        if entry.image and identity(entry.image) not in {identity(image.source) for image in images.values()}:
            return replace(entry, channels=self._with_own_image(entry.image, images))
        problem = entry.problem
        for image in images.values():
            problem = problem or image.problem
            if not problem and entry.slices and image.slices:
                problem = slice_mismatch(entry, image.source, image.slices)
        channels = tuple(ChannelFile(name or "image", image.source) for name, image in images.items())
        is_unnamed = list(images) == [""]
        return replace(
            entry, image=entry.image or channels[0].source, channels=() if is_unnamed else channels, problem=problem
        )

    def _with_own_image(self, own: Source, matched: Mapping[str, Stack]) -> tuple[ChannelFile, ...]:
        """Return the channels of a mask that refers to an image that no pattern matched."""
        companions = self._companions(own)
        named = [ChannelFile(name, image.source) for name, image in matched.items() if name]
        if not named:
            return companions
        name = companions[0].name if companions else "image"
        return (ChannelFile(name, own), *(file for file in named if file.name != name))

    def _companions(self, image: Source) -> tuple[ChannelFile, ...]:
        """Return the image and those that its format says were taken with it, without any that are ignored."""
        file = self._discovered.get(identity(image))
        return tuple(one for one in file.channels if identity(one.source) in self._discovered) if file else ()

    def _by_channel(self, images: Sequence[Stack]) -> dict[str, list[Stack]]:
        """Return a case's images by the name that their path or their format gives them, in natural order."""
        by_field = lists_by_key((image.match.fields.get("channel", ""), image) for image in images)
        channels: defaultdict[str, list[Stack]] = defaultdict(list)
        for field in sorted(by_field, key=natural):
            # A series that a segmentation refers to goes before the other images of that name.
            referred_to = [image for image in by_field[field] if identity(image.source) in self._referred_to]
            preferred = referred_to or by_field[field]
            groups = (self._companions(image.source) for image in preferred)
            names = {identity(one.source): one.name for one in max(groups, key=len)}
            together = [image for image in by_field[field] if identity(image.source) in names]
            if not set(map(id, together)).issuperset(map(id, preferred)) or (field and len(together) == 1):
                channels[field] += preferred
                continue
            for image in sorted(together, key=lambda image: list(names).index(identity(image.source))):
                name = names[identity(image.source)]
                channels[f"{field} {name}".strip()].append(image)
        return channels

    def _only(self, images: Sequence[Stack]) -> Stack:
        """Return the first of the images of one channel, with a problem unless the others are copies of it."""
        if _are_copies(images):
            return images[0]
        names = listed((self._catalogue.name(image.source.path) for image in images), 3)
        several = (
            f"several images fit this case: {names}. Narrow --images, or use {{channel}} if they are sequences, or "
            "{slice} if they are slices."
        )
        return replace(images[0], problem=next((image.problem for image in images if image.problem), several))


def case_columns(fields: Fields) -> dict[str, str]:
    """Return the fields of a path that become columns of the manifest."""
    return {name: fields[name] for name in ("split", "patient") if name in fields}


def _are_copies(images: Sequence[Stack]) -> bool:
    if len(images) == 1:
        return True
    # The time points of one multi-frame file differ only in their options.
    return len({(content_hash(image.source.files), repr(image.source.options)) for image in images}) == 1


def _fits_several_patterns(images: Sequence[Stack]) -> bool:
    return len({image.match.pattern.last_text for image in images}) > 1 and not _are_copies(images)


def _named_after_patterns(channels: Mapping[str, Sequence[Stack]]) -> dict[str, list[Stack]]:
    """Name each nameless image by its pattern's last fixed text, as for `{case}/t1.nii` beside `{case}/t2.nii`."""
    named: defaultdict[str, list[Stack]] = defaultdict(list)
    for name, images in channels.items():
        for image in images:
            named[name or image.match.pattern.last_text].append(image)
    return named


def slice_mismatch(entry: Entry, image: Source, image_slices: Sequence[int]) -> str:
    """Say how a stack's numbers differ from its image's, if they do. Nothing else can show that it is shifted."""
    lacking, surplus = set(image_slices) - set(entry.slices), set(entry.slices) - set(image_slices)
    if not lacking and not surplus:
        return ""
    parts = [f"{verb} {listed(some)}" for verb, some in (("lacks", lacking), ("has the extra", surplus)) if some]
    return (
        f"{entry.mask.path}: beside the slices of {image.path}, it {' and '.join(parts)}. "
        "Number both alike, with an empty picture where nothing was drawn."
    )
