"""Small masks, grids and files for the format tests."""

import itertools

import numpy as np
import PIL.Image

from curate.alignment import align
from curate.formats import Segment, Segmentation, Source, format_named, format_of, read_segmentation
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Image, Structure

ORIENTATIONS = list(itertools.product(itertools.permutations(range(3)), itertools.product([False, True], repeat=3)))


def oblique(shape=(5, 7, 9), shear=0.0):
    """Anisotropic, off the origin, and turned about every axis."""
    cross = np.cross(np.eye(3), [0.1, 0.2, -0.15])
    rotation = np.linalg.solve(np.eye(3) - cross, np.eye(3) + cross)
    affine = np.eye(4)
    affine[:3, :3] = rotation @ [[0, 0, 0.7], [shear, 1.1, 0], [2.5, 0, 0]]
    affine[:3, 3] = -113.25, 41.5, 207.125
    return Grid.from_affine(shape, affine)


def uneven():
    even = oblique()
    return Grid(even.shape, even.positions[0] + np.outer([0, 1, 2, 3.5, 4], even.steps[0]), even.steps)


def random_labels(shape=(5, 7, 9), values=(1, 2), seed=0):
    """No flip or turn maps this onto itself."""
    return np.random.default_rng(seed).choice([0, 0, *values], shape)


def segmentation(labels, grid=None, **details):
    values = [int(value) for value in np.unique(labels) if value]
    segments = tuple(Segment(Structure("", value), Mask.of(labels == value)) for value in values)
    return Segmentation(grid or Grid.plain(labels.shape), segments, **details)


def disc(radius=10, centre=(20, 24), shape=(40, 50)):
    rows, columns = np.indices(shape)
    return np.hypot(rows - centre[0], columns - centre[1]) <= radius


def source(*paths, **options):
    return Source(format_of(paths[0])[0].name, paths, options)


def picture(path, pixels, mode=None, **saving):
    image = PIL.Image.fromarray(pixels.astype(np.uint8) if pixels.dtype == np.int64 else pixels)
    (image.convert(mode) if mode else image).save(path, **saving)
    return path


def read(*paths, **options):
    return read_segmentation(source(*paths, **options))


def dense(found):
    """Each segment's voxels, by key."""
    return {segment.key: segment.mask.dense(found.grid.box) for segment in found.segments}


def only(found):
    [segment] = found.segments
    assert segment.key == "1"
    return segment.mask.dense(found.grid.box).squeeze()


def write(name, content, stem, like=None, image=None):
    return format_named(name).adapter.write(content, stem, like, image)


def series(grid, folder):
    """An image for the formats that must refer to one."""
    pixels = np.random.default_rng(1).integers(0, 200, grid.shape).astype(np.int16)
    return format_named("dicom").adapter.write_image(Image.of(pixels, grid), folder / "series")


def read_back(written, grid, image=None):
    """The segments in the order written, with their masks on `grid`."""
    found = read_segmentation(written.source, image)
    by_key, alignment = {segment.key: segment for segment in found.segments}, align(found.grid, grid)
    assert sorted(by_key) == sorted(written.keys)
    segments = [by_key[key] for key in written.keys]
    return found, [Segment(one.structure, alignment.mask(one.mask), one.key) for one in segments]
