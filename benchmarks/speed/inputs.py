"""Simulated inputs of realistic size. Files are made once and kept in the work folder."""

import math
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import curate

SHAPE, SPACING = (200, 512, 512), (1.5, 0.8, 0.8)
# The centre and half-axes of each structure, in voxels. The organ holds 1.6 litres.
SCENES = {
    "lesion": [((100, 250, 200), (7, 14, 16))],
    "organ": [((100, 250, 220), (48, 85, 98))],
    "5 labels": [
        ((110, 230, 150), (45, 80, 75)),
        ((120, 290, 380), (25, 45, 35)),
        ((45, 340, 170), (18, 32, 28)),
        ((50, 340, 340), (18, 32, 28)),
        ((110, 190, 300), (16, 25, 50)),
    ],
}


def smooth_noise(shape, random):
    """Return a smooth random field with values of about -1 to 1."""
    coarse = random.normal(0, 0.6, [5 if side > 1 else 1 for side in shape]).astype(np.float32)
    return ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=1)


def drawings(scene, shape, raters, random, error=2.5):
    """Return the true label map, and a list of the raters' maps, whose outlines stray by about `error` voxels."""
    maps = np.zeros((raters + 1, *shape), np.uint8)
    for label, (centre, radii) in enumerate(scene, 1):
        box = tuple(
            slice(max(int(c - 1.5 * r), 0), min(int(c + 1.5 * r) + 1, n)) for c, r, n in zip(centre, radii, shape)
        )
        relative_distance = np.sqrt(sum(((axis - c) / r) ** 2 for axis, c, r in zip(np.ogrid[box], centre, radii)))
        depth = (1 - relative_distance + 0.1 * smooth_noise(relative_distance.shape, random)) * radii[1]
        maps[0][box][depth > 0] = label
        for drawn in maps[1:]:
            drawn[box][depth + error * (smooth_noise(depth.shape, random) + random.normal(0, 0.2)) > 0] = label
    return maps[0], list(maps[1:])


def scan(truth, random):
    """Return a scan of soft tissue in air, with noise that makes it as hard to compress as a real CT."""
    rows, columns = np.ogrid[-1 : 1 : truth.shape[1] * 1j, -1 : 1 : truth.shape[2] * 1j]
    body = np.where((rows / 0.75) ** 2 + (columns / 0.92) ** 2 < 1, 30, -1000)
    return np.stack([(body + 60 * (plane > 0) + random.normal(0, 20, plane.shape)).astype(np.int16) for plane in truth])


def save(voxels, path, spacing=SPACING):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing[::-1])
    path.parent.mkdir(parents=True, exist_ok=True)
    # Scans are compressed lightly, which saves time in making them. Masks get the default level.
    level = 1 if voxels.dtype == np.int16 else -1
    sitk.WriteImage(image, path, useCompression=True, compressionLevel=level)


def made_once(folder, make):
    """Return the folder, after calling `make` unless an earlier run has finished it."""
    done = folder.with_name(f"{folder.name}.done")
    if not done.exists():
        make()
        done.touch()
    return folder


def nifti_cohort(folder: Path, scene, cases=6, shape=SHAPE, raters=4, error=2.5):
    def make():
        for case in range(cases):
            random = np.random.default_rng(case)
            truth, drawn = drawings(scene, shape, raters, random, error)
            save(scan(truth, random), folder / f"{case}" / "image.nii.gz")
            for rater, voxels in enumerate(drawn):
                save(voxels, folder / f"{case}" / f"rater-{rater}.nii.gz")

    return made_once(folder, make)


def dicom_cohort(folder: Path, nifti: Path):
    def make():
        for case in nifti.iterdir():
            series = folder / case.name / "ct"
            curate.convert(case / "image.nii.gz", series, format="dicom")
            for mask in case.glob("rater-*"):
                curate.convert(mask, series.with_name(mask.name.replace(".nii.gz", ".dcm")), series)

    return made_once(folder, make)


def many_structures(count, shape):
    """Return the centres and half-axes of structures on a lattice that fills most of the body."""
    across = math.ceil(count ** (1 / 3))
    layers = math.ceil(count / across**2)
    cell = np.array(shape) * (0.95, 0.7, 0.8) / (layers, across, across)
    corner = np.array(shape) * (0.025, 0.15, 0.1)
    return [(corner + cell * (np.array(at) + 0.5), cell * 0.46) for at in np.ndindex(layers, across, across)][:count]


def fundus(random):
    """Return a 2896×1944 colour photograph, and three raters' optic discs."""
    truth, drawn = drawings([((0, 950, 1400), (1, 190, 180))], (1, 1944, 2896), 3, random, error=10)
    glow = ndimage.gaussian_filter(truth[0].astype(np.float32), 6)[..., None]
    image = (150, 70, 30) + glow * (80, 110, 60) + random.normal(0, 6, (1944, 2896, 3))
    return image.clip(0, 255).astype(np.uint8), [mask[0] for mask in drawn]
