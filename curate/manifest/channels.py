"""Opening a case's image files as one image with named channels, on one grid."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from curate.alignment import align
from curate.errors import GeometryError
from curate.formats import Source, blaming, read_image, verify
from curate.grid import Array, Box, Grid, triple
from curate.manifest.decoded import open_once
from curate.manifest.row import ChannelFile
from curate.model import Image


def open_image(source: Source) -> Image:
    """Open an image file. With the option `channel_axis`, that axis of its grid is read as channels."""
    image = read_image(source)
    axis = source.options.get("channel_axis")
    return image if axis is None else _with_axis_as_channels(image, axis)


def open_channels(files: Sequence[ChannelFile]) -> Image:
    """Open the files as the channels of one image, on the grid of the first. Their options say which to resample."""
    first, *others = files
    main = _open_verified(first)
    images = {first.name: main}
    for file in others:
        image = _open_verified(file)
        with blaming(file.source):
            if covers(image.grid, main.grid):
                images[file.name] = image.on(main.grid)
            elif file.source.options.get("resample"):
                images[file.name] = resampled(image, main.grid)
            else:
                raise GeometryError("it lies on another grid than the case's other images. Ingest again.")
    return Image.of_channels(images) if first.name or others else main


def _open_verified(file: ChannelFile) -> Image:
    def verified() -> Image:
        verify(file.source, file.hash)
        return open_image(file.source)

    return open_once(file.source, file.hash, verified)


def covers(grid: Grid, target: Grid) -> bool:
    """Return whether every voxel of `target` is a voxel of `grid`, in whatever order they are stored."""
    try:
        box = align(target, grid).box(target.box)
    except GeometryError:
        return False
    return box & grid.box == box and box.size == target.box.size


def can_resample(grid: Grid, target: Grid) -> bool:
    """Return whether both grids have a place in the same world, and share some of it."""
    if "px" in (grid.unit, target.unit) or (grid.frame and target.frame and grid.frame != target.frame):
        return False
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * target.shape - 0.5
    reached = grid.to_index(target.to_world(corners))
    return bool((reached.max(axis=0) > -0.5).all() and (reached.min(axis=0) < np.subtract(grid.shape, 0.5)).all())


def resampled(image: Image, grid: Grid) -> Image:
    """Return the image interpolated linearly onto `grid`. Beyond its edge it has its lowest value, as air does."""

    @cache
    def whole() -> tuple[Array, Array]:
        pixels = image.read(image.grid.box)
        return pixels, np.fmin.reduce(pixels, axis=(0, 1, 2))

    def read(box: Box) -> Array:
        from scipy.ndimage import map_coordinates

        pixels, lowest = whole()
        result = np.empty((*box.shape, pixels.shape[3]), np.float32)
        first_plane = np.indices((1, *box.shape[1:])).reshape(3, -1).T + box.start
        for offset, plane in enumerate(result):
            indices = image.grid.to_index(grid.to_world(first_plane + np.array([offset, 0, 0])))
            # A voxel reaches half a step beyond its centre.
            is_inside = ((indices >= -0.5) & (indices <= np.subtract(image.grid.shape, 0.5))).all(axis=1)
            for component in range(pixels.shape[3]):
                values = map_coordinates(pixels[..., component], indices.T, np.float32, order=1, mode="nearest")
                plane[..., component] = np.where(is_inside, values, lowest[component]).reshape(plane.shape[:2])
        return result

    return replace(image, grid=grid, read=read)


def flat_grid(grid: Grid, channel_axis: int) -> Grid:
    """Return the grid of one slice that is left when an axis of `grid` turns out to hold channels."""
    rows, columns = (side for axis, side in enumerate(grid.shape) if axis != channel_axis)
    return replace(grid, shape=triple((1, rows, columns)), positions=grid.positions[:1])


def _with_axis_as_channels(image: Image, axis: int) -> Image:
    def read(box: Box) -> Array:
        planes = np.moveaxis(image.read(image.grid.box), axis, 2)
        return planes.reshape(1, *planes.shape[:2], -1)[box.slices]

    return replace(image, grid=flat_grid(image.grid, axis), read=read, volumes=image.grid.shape[axis] * image.volumes)
