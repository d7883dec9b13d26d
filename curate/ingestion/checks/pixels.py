"""What one slice of a file shows: whether it is an image at all, and whether the answer is drawn on it."""

import numpy as np

from curate.formats import Source, read_image, stored_files
from curate.grid import Array, Box

_BYTES_A_VOXEL = 0.02
"""No image compresses this well, and most masks do. Such a file need not be decoded."""

_FEW_VALUES = 16
_ROUGH = 0.3
"""In an image, more than this share of the pixels that are not background differ from their neighbour."""

_FLAT_INSIDE, _FLAT_OUTSIDE = 0.7, 0.95
"""Air or a stripped skull may fill much of the outside of a mask in a true image, but not all of it."""

_REACH = 6
"""How many pixels to each side of a mask's edge are taken to be free of a line drawn along that edge."""

_INK_CONTRAST = 0.15
"""A line stands out from both of its sides by this share of the picture's range."""

_INKED = 0.7
"""The share of a mask's edge that must bear a line. Anatomy has rims too, but seldom of even strength all round."""

_TINTED = 0.85
"""The share of a mask's edge at which the hue must jump. Other raters' fills hide the rest."""

_FEW_CROSSINGS, _MANY_CROSSINGS = 8, 200
"""How many places along an edge are needed, and how many are enough."""


def is_textured(source: Source) -> bool:
    """Whether the middle slice varies from pixel to pixel, as images do and masks and probability maps do not."""
    image = read_image(source)
    if sum(file.stat().st_size for file in stored_files(source)) < _BYTES_A_VOXEL * image.grid.box.size:
        return False
    slices, rows, columns = image.grid.shape
    middle = Box((slices // 2, 0, 0), (slices // 2 + 1, rows, columns))
    plane = np.nan_to_num(image.read(middle)[0, :: max(1, rows // 128), :, :3]).mean(axis=2)
    values, counts = np.unique(plane, return_counts=True)
    if len(values) <= _FEW_VALUES or _is_probability(plane):
        return False
    is_content = plane[:, 1:] != values[counts.argmax()]
    return bool((plane[:, 1:] != plane[:, :-1])[is_content].mean() > _ROUGH)


def _is_probability(plane: Array) -> bool:
    """Whether most values lie at the two ends of their range, with a plateau at the top unless that range is 0 to 1."""
    low, high = float(plane.min()), float(plane.max())
    scaled = (plane - low) / (high - low)
    at_bottom, at_top = np.mean(scaled < 0.05), np.mean(scaled > 0.95)
    has_plateau = at_top > 0.3 * (1 - at_bottom)
    return bool(at_bottom + at_top > 0.8 and (has_plateau or (low >= 0 and high <= 1)))


def bears_outline(picture: Array, mask: Array) -> bool:
    """Whether a thin line runs along the mask's edge: in colour, or in one exact grey.

    `picture` is (row, column, channel), and `mask` is (row, column).
    """
    contrast = _INK_CONTRAST * float(np.ptp(picture))
    on_edge = _inked_share(_across_edge(picture, mask), contrast)
    if on_edge < _INKED:
        return False
    # Coarse noise has ridges everywhere, also beside the edge.
    beside_edge = _across_edge(np.roll(picture, (3 * _REACH, 3 * _REACH), axis=(0, 1)), mask)
    return _inked_share(beside_edge, contrast) < on_edge / 2


def _inked_share(profiles: Array, contrast: float) -> float:
    """Return the share of the runs whose middle stands out in hue, or stands out and has the commonest colour."""
    if len(profiles) < _FEW_CROSSINGS:
        return 0.0
    middle = profiles[:, _REACH - 2 : _REACH + 4]
    colours, counts = np.unique(middle.reshape(-1, middle.shape[2]), axis=0, return_counts=True)
    has_ink = (middle == colours[counts.argmax()]).all(axis=2).any(axis=1) & (_ridge(profiles) > contrast)
    if profiles.shape[2] == 3:
        has_ink |= _ridge(profiles[..., [0, 2]] - profiles[..., [1]]) > contrast
    return float(has_ink.mean())


def is_tinted(picture: Array, mask: Array) -> bool:
    """Whether the hue of a noisy picture jumps at the mask's very edge, nearly everywhere along it.

    No rater follows a real edge to the pixel, but a transparent fill does.
    """
    profiles = _across_edge(picture, mask)
    if picture.shape[2] != 3 or len(profiles) < _FEW_CROSSINGS or is_flat_on_one_side(picture, mask):
        return False
    jumps = np.abs(np.diff(profiles[..., [0, 2]] - profiles[..., [1]], axis=1)).max(axis=2)
    elsewhere = np.delete(jumps, _REACH, axis=1).max(axis=1)
    stands_out = jumps[:, _REACH] > np.maximum(1.5 * elsewhere, _INK_CONTRAST / 2 * float(np.ptp(picture)))
    return bool(stands_out.mean() >= _TINTED)


def smoothness(picture: Array) -> float:
    """Return how well the slopes at neighbouring pixels correlate: near 1 in a computed map, and less with noise."""
    slopes = np.diff(picture.mean(axis=2), axis=1)
    power = float((slopes**2).sum())
    return float((slopes[:, 1:] * slopes[:, :-1]).sum()) / power if power else 0.0


def is_flat_on_one_side(picture: Array, mask: Array) -> bool:
    """Whether most pixels inside the mask, or nearly all outside it, have one value."""
    for side, share in ((mask, _FLAT_INSIDE), (~mask, _FLAT_OUTSIDE)):
        values = picture[side].sum(axis=1)
        if len(values) > _FEW_VALUES and np.unique(values, return_counts=True)[1].max() >= share * len(values):
            return True
    return False


def is_painted_copy(picture: Array, original: Array, marked: Array, is_lossless: bool) -> bool:
    """Whether a picture is the original with changes only on or near `marked`, which make its edge stand out more."""
    from scipy import ndimage

    if {picture.shape[2], original.shape[2]} - {1, 3}:
        return False
    change = np.abs(picture - original).max(axis=2) / (float(np.ptp(original)) or 1)
    near = ndimage.binary_dilation(marked, iterations=_REACH // 2)
    # Two images that are blank around the masks are alike there without being copies.
    if near.all() or not near.any() or not np.ptp(original[~near], axis=0).any():
        return False
    # JPEG changes every pixel a little, so the changes near the masks are compared with those elsewhere.
    elsewhere = float(np.quantile(change[~near], 0.99))
    is_same_elsewhere = likeness(picture * ~near[..., None], original * ~near[..., None], ~near) > 0.8
    if is_lossless and elsewhere:
        # An enhanced scan is like the plain one too, but never equal to it.
        return False
    is_changed = np.mean(change[near] > max(0.08, 1.5 * elsewhere)) > 0.03
    return bool(is_same_elsewhere and is_changed and _edge_step(picture, marked) > _edge_step(original, marked))


def likeness(first: Array, second: Array, where: Array | None = None) -> float:
    """Return how well the fine detail of two pictures correlates. It is near 1 only if both come from one exposure."""
    details = [np.diff(picture.mean(axis=2), axis=1) for picture in (first, second)]
    if where is not None:
        details = [detail[where[:, 1:] & where[:, :-1]] for detail in details]
    norms = float(np.linalg.norm(details[0]) * np.linalg.norm(details[1]))
    return float((details[0] * details[1]).sum()) / norms if norms else float(np.array_equal(details[0], details[1]))


def _across_edge(picture: Array, mask: Array) -> Array:
    """Return runs of pixels along rows that cross the mask's edge once, at their middle: (run, pixel, channel)."""
    rows, columns = np.nonzero(mask[:, 1:] != mask[:, :-1])
    fits = (columns >= _REACH) & (columns + _REACH + 1 < mask.shape[1])
    step = max(1, np.count_nonzero(fits) // _MANY_CROSSINGS)
    index = rows[fits][::step, None], columns[fits][::step, None] + np.arange(-_REACH, _REACH + 2)
    crosses_once = np.count_nonzero(np.diff(mask[index], axis=1), axis=1) == 1
    return np.asarray(picture[index][crosses_once])


def _ridge(profiles: Array) -> Array:
    """Return how far the middle of each run lies beyond both of its ends. That is 0 at the plain edge of an object."""
    ends, middle = profiles[:, [0, -1]], profiles[:, _REACH - 2 : _REACH + 4]
    beyond = np.maximum(middle - ends.max(axis=1, keepdims=True), ends.min(axis=1, keepdims=True) - middle)
    return np.asarray(beyond.max(axis=(1, 2)))


def _edge_step(picture: Array, mask: Array) -> float:
    """Return the mean jump in colour between the two pixels on either side of the mask's edge."""
    crossings = mask[:, 1:] != mask[:, :-1]
    jumps = np.abs(np.diff(picture, axis=1)).max(axis=2)[crossings]
    return float(jumps.mean()) if jumps.size else 0.0
