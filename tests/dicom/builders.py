"""DICOM files made with pydicom and highdicom alone, and the other programs that judge what curate writes."""

import subprocess
import sysconfig
from pathlib import Path

import numpy as np

from curate.formats import Segment, Segmentation, Source
from curate.mask import Mask
from curate.model import Structure
from curate.tasks import in_turn
from curate_adapters.dicom.series import discover


def series_at(path):
    return Source("dicom", tuple(sorted(path.iterdir())) if path.is_dir() else (path,))


def discovered(root):
    return discover(root, sorted(path for path in root.rglob("*") if path.is_file()), in_turn)


def world_points(mask, grid):
    return grid.to_world(np.argwhere(mask.dense()) + mask.box.start)


def random_segmentation(grid, seed=0, names=("liver", "tumour"), creator="a"):
    random = np.random.default_rng(seed)
    masks = [Mask.of(random.random(np.minimum(grid.shape, 16)) < 0.4) for _ in names]
    return Segmentation(grid, tuple(Segment(Structure(name), mask) for name, mask in zip(names, masks)), creator)


def tool(package, name, *arguments):
    """Run a packaged program directly, which spares its Python launcher."""
    (program,) = (Path(sysconfig.get_path("platlib")) / package).rglob(name)
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, errors="replace")


def errors_in(path):
    report = tool("dicom3tools", "dciodvfy", path).stderr
    assert report, "dciodvfy names at least the kind of object"
    return [line for line in report.splitlines() if line.startswith(("Error", "Abort"))]
