"""What curate works on: images, annotations, cases and their consensus."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from curate.alignment import align
from curate.grid import Array, Box, Grid, Triple, triple
from curate.mask import Mask, Patch


@dataclass(frozen=True, eq=False)
class Image:
    """One or several images on one grid, whose pixels are read on demand.

    A *channel* is one named image, such as a sequence or a time point. It has one *component* if it is grey, and
    three if it is in colour.
    """

    grid: Grid
    read: Callable[[Box], Array]
    """Returns the real values on a box inside the grid, read-only and in any numeric type, as (slice, row, column,
    component). The components of all channels follow one another."""
    modality: str = ""
    """DICOM's code, such as CT, where the file gives one."""
    volumes: int = 1
    """How many channels one file holds along an extra axis. Colours are not counted."""
    files: Mapping[str, Image] = field(default_factory=dict)
    """The named images of which `of_channels` made this one."""
    patient: str = field(default="", repr=False)
    """The patient's identifier, where the file gives one. It serves to keep their cases together, and is not stored."""
    value_unit: str = ""
    """DICOM's code for the unit of its values, such as BQML, where the file gives one."""

    @staticmethod
    def of(pixels: Array, grid: Grid) -> Image:
        """Return the image of an array that covers the grid, with or without a last axis of colours."""
        components = pixels if pixels.ndim == 4 else pixels[..., None]
        return Image(grid, lambda box: components[box.slices])

    @staticmethod
    def of_channels(images: Mapping[str, Image]) -> Image:
        """Return one image whose channels are these named images, which must have the same grid."""
        first, *others = images.values()

        def read(box: Box) -> Array:
            return np.concatenate([image.read(box) for image in images.values()], axis=3)

        return replace(first, read=read if others else first.read, volumes=1, files=dict(images))

    @cached_property
    def channels(self) -> dict[str, Image]:
        """Each channel by name, beginning with the one on which the masks were drawn.

        A lone image has the empty name. The volumes of a file `dwi` are `dwi-0`, `dwi-1` and so on, and those of a
        file without a name `channel-0` and so on. Names agree between cases, but a case may lack some.
        """
        channels = {}
        for name, image in (self.files or {"": self}).items():
            if image.volumes == 1:
                channels[name] = image
            else:
                channels |= {f"{name or 'channel'}-{index}": volume for index, volume in enumerate(image._split())}
        return channels

    @cached_property
    def middle_slice(self) -> Array:
        """The values of one whole slice, from which the kind of scan can be told."""
        slices, rows, columns = self.grid.shape
        return self.read(Box((slices // 2, 0, 0), (slices // 2 + 1, rows, columns)))

    def on(self, grid: Grid) -> Image:
        """Return this image on a flipped, permuted or cropped copy of its grid."""
        if self.files:
            return Image.of_channels({name: image.on(grid) for name, image in self.files.items()})
        to_file, to_grid = align(grid, self.grid), align(self.grid, grid)

        def read(box: Box) -> Array:
            stored = to_file.box(box)
            return to_grid.patch(Patch(stored, self.read(stored))).values

        return replace(self, grid=grid, read=read)

    def remembering(self, region: Box) -> Image:
        """Return this image, reading each of its files only once for all boxes inside `region`."""
        region &= self.grid.box
        # Threads share the result, and not every file library can be used by two at once.
        lock = threading.Lock()

        def remembering(image: Image) -> Image:
            read_region = cache(partial(image.read, region))

            def read(box: Box) -> Array:
                with lock:
                    return read_region()[box.within(region)] if box & region == box else image.read(box)

            return replace(image, read=read)

        if self.files:
            return Image.of_channels({name: remembering(image) for name, image in self.files.items()})
        return remembering(self)

    def _split(self) -> list[Image]:
        """Return an image for each volume. Reading the same box of each in turn decodes the file once."""
        read_all = lru_cache(maxsize=1)(self.read)

        def read(index: int, box: Box) -> Array:
            return np.split(read_all(box), self.volumes, axis=3)[index]

        return [replace(self, read=partial(read, index), volumes=1) for index in range(self.volumes)]


class Role(StrEnum):
    """What a mask is for. Code asks a role what it does, so a new role does nothing until it is listed here."""

    RATER = "rater"
    POOLED = "pooled"
    """Several people's summed votes."""
    REFERENCE = "reference"
    """A gold mask, against which others are scored."""
    CANDIDATE = "candidate"
    """A model's or a trainee's mask, which is scored beside the raters' and changes nothing else."""
    CONSENSUS = "consensus"
    """A mask that curate fused. It is loaded as its manifest's only vote, to be exported or drawn."""

    @property
    def votes(self) -> bool:
        """Whether such a mask is loaded among a case's annotations, and so takes part in fusion and in the audit."""
        return self in (Role.RATER, Role.POOLED, Role.CONSENSUS)

    @property
    def is_rater(self) -> bool:
        """Whether such a mask is one person's own opinion, so that its author is a member of the panel."""
        return self is Role.RATER

    @property
    def is_pooled(self) -> bool:
        """Whether such a file holds summed votes, which are loaded as one mask for each number of votes."""
        return self is Role.POOLED

    @property
    def is_gold(self) -> bool:
        """Whether such a mask is loaded among a case's references, against which methods are scored."""
        return self is Role.REFERENCE

    @property
    def is_candidate(self) -> bool:
        """Whether such a mask is only scored. No decision about the other masks may depend on it."""
        return self is Role.CANDIDATE

    @property
    def is_fused(self) -> bool:
        """Whether curate made such a mask."""
        return self is Role.CONSENSUS

    @property
    def is_truth(self) -> bool:
        """Whether such a mask may become the label of a training set."""
        return self in (Role.RATER, Role.CONSENSUS, Role.REFERENCE)


class Code(NamedTuple):
    """A coded concept, such as ("10200004", "SCT", "Liver")."""

    value: str
    scheme: str
    meaning: str


_CODE_FIELDS = ("code", "category", "modifier", "region", "region_modifier")
_TEXT_FIELDS = ("tracking_id", "tracking_uid", "algorithm_type", "algorithm_name")


@dataclass(frozen=True)
class Structure:
    """What a mask shows, with all that a file can say about it."""

    name: str
    """Empty if the file gives none."""
    label: int | None = None
    """Its value in a label map, or its segment number."""
    colour: tuple[int, int, int] | None = None
    """sRGB, 0 to 255."""
    code: Code | None = None
    category: Code | None = None
    modifier: Code | None = None
    """Qualifies the code, as with left and right."""
    region: Code | None = None
    """The anatomic region that it lies in, which tells a mass of the liver from one of the kidney."""
    region_modifier: Code | None = None
    tracking_id: str = ""
    """With `tracking_uid`, this identifies one finding across studies."""
    tracking_uid: str = ""
    algorithm_type: str = ""
    """It is MANUAL, SEMIAUTOMATIC or AUTOMATIC, where the file says how the mask was made."""
    algorithm_name: str = ""

    def to_record(self) -> dict[str, Any]:
        """The fields as JSON values, by name."""
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> Structure:
        """The inverse of `to_record`. Only the name is required, and keys that are no fields are passed over."""
        label, colour = record.get("label"), record.get("colour")
        fields: dict[str, Any] = {name: Code(*record[name]) for name in _CODE_FIELDS if record.get(name)}
        fields |= {name: str(record[name]) for name in _TEXT_FIELDS if record.get(name)}
        return Structure(
            str(record["name"]), None if label is None else int(label), triple(colour) if colour else None, **fields
        )


@dataclass(frozen=True, eq=False)
class Annotation:
    """One rater's mask of one structure. A rater who did not annotate it has no annotation; an empty mask is absent."""

    structure: str
    rater: str
    mask: Mask
    read: str = "1"
    annotated_slices: Array | None = None
    """Whether the rater annotated each slice of the grid; None means all. The mask is empty on the others."""
    pooled: bool = False
    """One level of pooled votes ("at least 2 of 4"), not a person: it can be counted but never rated."""
    instances: tuple[Mask, ...] | None = None
    """The objects that make up the mask, if the rater numbered them. They may touch."""
    abstains: Mask = field(default_factory=Mask)
    """The voxels on which this rater has no opinion of their own, such as those of a shared starting contour."""

    def coverage(self, grid: Grid) -> Array:
        return np.ones(grid.shape[0], bool) if self.annotated_slices is None else self.annotated_slices


@dataclass(frozen=True, eq=False)
class Case:
    """An image, if there is one, and its annotations, all on one canonical grid."""

    name: str
    grid: Grid
    annotations: tuple[Annotation, ...]
    image: Image | None = None
    references: Mapping[str, Mask] = field(default_factory=dict)
    """Gold masks by structure. They score methods, and never vote."""
    others: Mapping[Role, tuple[Annotation, ...]] = field(default_factory=dict)
    """The masks of every role that does not vote, gold masks included, by role."""

    @property
    def structures(self) -> list[str]:
        return sorted({annotation.structure for annotation in self.annotations})

    def of(self, structure: str) -> list[Annotation]:
        return [annotation for annotation in self.annotations if annotation.structure == structure]


@dataclass(frozen=True, eq=False)
class FusedObject:
    """One object that some rater marked, and what became of it."""

    number: int
    """Its place among the case's objects, from 1."""
    structure: str
    mask: Mask
    """Its part of the consensus, which is empty if it was dropped."""
    extent: Mask
    """The voxels that any rater gave it."""
    classes: Mapping[str, str]
    """The structure as which each rater who found it drew it."""
    missed_by: tuple[str, ...]

    @property
    def kept(self) -> bool:
        return bool(self.mask)

    @property
    def voxel(self) -> Triple:
        """A voxel in the middle of its extent, by which a user can find it or name it."""
        slices = self.extent.drawn_slices()
        middle = int(slices[len(slices) // 2])
        voxels = self.extent.cropped(self.extent.box.spanning(middle, middle + 1)).indices()
        return triple(voxels[np.square(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()])


@dataclass(frozen=True, eq=False)
class Consensus:
    """The fused mask of one structure."""

    mask: Mask
    probability: Callable[[], Patch]
    """Builds the float32 map, which most jobs never need."""
    weights: Mapping[str, float] = field(default_factory=dict)
    """How much each rater counted, on the method's own scale."""
    filled: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The slices that were predicted for each rater who had not annotated them."""
    notes: tuple[str, ...] = ()
    """Sentences on whatever was unusual, such as a missing image."""
    objects: tuple[FusedObject, ...] = ()
    """The objects of this structure, kept and dropped."""
    numbered: bool = False
    """Whether the raters numbered its objects, so that it is written as an instance map."""
    expected_dice: float | None = None
    """If only one rater annotated it, how well a second is expected to agree."""
    part_of_map: Callable[[Mask], Patch] | None = None
    """Builds a map that is right on these voxels of the mask, if that is much quicker than building all of it."""

    def probability_of(self, voxels: Mask) -> Array:
        """The probability of each of these voxels of the mask, row by row."""
        values = self.part_of_map(voxels) if self.part_of_map else self.probability()
        found: Array = values.dense(voxels.box)[voxels.dense()]
        return found
