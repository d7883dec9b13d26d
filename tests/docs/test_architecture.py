"""Follows docs/architecture.md."""

from pathlib import Path

import numpy as np

from tests.cohorts import load, shell
from tests.docs.pages import follow


def test_adding_a_format():
    follow("architecture.md")
    Path("npy_format-1.dist-info").mkdir()
    Path("npy_format-1.dist-info/METADATA").write_text("Name: npy_format\n")
    point = Path("pyproject.toml").read_text().splitlines()[-1].replace('"', "")
    Path("npy_format-1.dist-info/entry_points.txt").write_text(f"[curate.formats]\n{point}\n")
    np.save("mask.npy", voxels := np.random.default_rng(0).random((3, 4, 5)) < 0.3)
    assert shell("convert", "mask.npy", "mask.nii").stderr == "Wrote mask.nii\n"
    assert np.array_equal(load("mask.nii").T, voxels)
