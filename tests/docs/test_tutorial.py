"""Follows docs/tutorial.md."""

import re
from pathlib import Path

import pandas as pd

from tests.docs.pages import blocks, follow


def test_tutorial(capfd):
    follow("tutorial.md")
    printed = capfd.readouterr()
    ((_, summary),) = blocks("tutorial.md", "text")
    assert summary in printed.err
    assert re.search(r"Would fuse again 1 case \(brain-03\)", printed.err)
    assert "22 cases (21 up to date)" in printed.err
    bias = pd.read_parquet("curate-demo/results/raters.parquet").groupby("rater")["volume_bias"].mean()
    assert bias["cautious"] < 0 < bias["generous"]
    assert len({path.relative_to("nifti").parts[0] for path in Path("nifti").glob("*/**/*.nii.gz")}) == 22
