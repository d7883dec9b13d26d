"""Small simulated cohorts on disk, written without curate's own adapters."""

import hashlib
import subprocess
import sys

import nibabel as nib
import numpy as np
from click.testing import CliRunner

from curate.cli.commands import curate

AFFINE = np.array([[-0.8, 0, 0, 20], [0, 0.9, 0, -15], [0, 0, 2.5, 7], [0, 0, 0, 1]])
PATTERNS = {"masks": "{case}/rater-{rater}.nii.gz", "images": "{case}/image.nii.gz"}
FLAGS = [part for name, pattern in PATTERNS.items() for part in (f"--{name}", pattern)]


def ball(centre, radius, shape=(36, 32, 8)):
    offsets = (np.indices(shape).T - centre).T * np.array([1, 1, 2.5])[:, None, None, None]
    return np.linalg.norm(offsets, axis=0) <= radius


def save(path, voxels, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels.astype(np.uint8) if voxels.dtype == bool else voxels, affine), path)


def load(path):
    return np.asanyarray(nib.load(path).dataobj)


def write_case(folder, seed, values=(1,)):
    """Three raters' label maps, each a little off, of one ball for each value."""
    random = np.random.default_rng(seed)
    centres = [np.array(centre) + random.uniform(-1, 1, 3) for centre in [(10, 12, 3.5), (25, 19, 4)][: len(values)]]
    truth = sum(ball(centre, 6) for centre in centres)
    save(folder / "image.nii.gz", (truth * 1100 - 1000 + random.normal(0, 60, truth.shape)).astype(np.int16))
    for rater in "abc":
        drawn = np.zeros(truth.shape, np.uint8)
        for value, centre in zip(values, centres):
            drawn[ball(centre + random.uniform(-1, 1, 3) * (1, 1, 0.3), random.uniform(5.3, 6.7))] = value
        save(folder / f"rater-{rater}.nii.gz", drawn)


def write_cohort(root, cases=4, values=(1,)):
    for index in range(cases):
        write_case(root / f"{index:03}", index, values)
    return root


def contents(folder):
    """A digest of each result in an output folder."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items() if name[0] != "."}


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def command(*arguments):
    return [sys.executable, "-m", "curate", *map(str, arguments)]


def invoke(*arguments):
    """A command in this process, which spares the imports of a new one."""
    return CliRunner().invoke(curate, list(map(str, arguments)), catch_exceptions=False)


def shell(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, check=False, **options)
