"""Masks whose structures are the channels of one file, which lets them overlap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from curate.errors import InputError
from curate.grid import Box
from curate.mask import Mask
from curate_adapters.labelmaps.sidecar import Sidecar

_BINARY_VALUES = (1, 255, 65535)

_BACKGROUND_SHARE = 0.99
"""A background channel covers this share of what the others leave. Thresholded probabilities leave a few gaps."""


@dataclass(frozen=True)
class ChannelLayout:
    """How a file's channels stand for labels: the first holds label 1, unless it is the background."""

    count: int = 1
    has_background: bool = False

    @property
    def labels(self) -> range:
        """The label of each channel."""
        first = 0 if self.has_background else 1
        return range(first, first + self.count)

    @property
    def notes(self) -> tuple[str, ...]:
        if self.count == 1:
            return ()
        first = "the first is the background" if self.has_background else "the first is label 1"
        return (f"Its {self.count} channels were read as structures, of which {first}.",)


def labels_of_channels(
    channels: Sequence[Mapping[int, Mask]], box: Box, sidecar: Sidecar
) -> tuple[dict[int, Mask], ChannelLayout]:
    """Return the mask of each label, and the file's layout, from the masks of each channel's values."""
    is_opaque_colour = len(channels) == 4 and channels[3].get(255, Mask()).count == box.size
    if is_opaque_colour and not sidecar.structures:
        channels = channels[:3]
    is_grey_as_colour = len(channels) in (3, 4) and channels[0] and channels[0] == channels[1] == channels[2]
    if len(channels) == 1 or (is_grey_as_colour and not sidecar.structures):
        return dict(channels[0]), ChannelLayout()

    values = [value for channel in channels for value in channel]
    is_binary = len(set(values)) <= 1 and (len(values) > 1 or set(values) <= set(_BINARY_VALUES))
    if not is_binary:
        if len(set(values)) < len(values):
            raise InputError(
                f"its {len(channels)} volumes repeat the same labels, as time points do. "
                "Save each as a file of its own."
            )
        return dict(sorted(item for channel in channels for item in channel.items())), ChannelLayout(len(channels))

    masks = [Mask.union(channel.values()) for channel in channels]
    has_background = sidecar.background is not None if sidecar.structures else _is_background(masks, box)
    layout = ChannelLayout(len(channels), has_background)
    return {label: mask for label, mask in zip(layout.labels, masks) if label and mask}, layout


def _is_background(masks: Sequence[Mask], box: Box) -> bool:
    """Return whether the first mask is what the others leave, as in a one-hot encoding."""
    first, others = masks[0], Mask.union(masks[1:])
    return bool(first) and not first.overlap(others) and first.count >= _BACKGROUND_SHARE * (box.size - others.count)
