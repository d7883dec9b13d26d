"""Follows docs/how-to/study.md on a small simulated cohort of its layout."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from curate.formats import Segment, Segmentation, format_named
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Image, Structure
from tests.auditing.panels import drawing
from tests.cohorts import invoke
from tests.docs.pages import blocks, follow

PAGE = "how-to/study.md"
GRID = Grid.plain((10, 44, 44), (3, 1.5, 1.5))
NAMES = {"smith": ("Parotid_L", "Lens_L", "BODY", "CouchSurface"), "jones": ("Lt Parotid", "L lens", "External")}


def write_case(case, random, margin):
    def organs():
        return drawing(random, GRID, margin=margin), drawing(random, GRID, margin=-11, centre=(10, 55))

    def write(format, names, masks, path, image=None):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        segments = tuple(Segment(Structure(name), Mask.of(mask)) for name, mask in zip(names, masks))
        # Moving the file leaves behind the names that curate writes beside a label map.
        written = format_named(format).adapter.write(Segmentation(GRID, segments), Path("new").resolve(), None, image)
        written.source.path.rename(path)

    Path("data", case).mkdir(parents=True)
    pixels = random.integers(0, 200, GRID.shape).astype(np.int16)
    series = format_named("dicom").adapter.write_image(Image.of(pixels, GRID), Path("data", case, "CT"))
    couch = np.indices(GRID.shape)[1] > 41
    for rater, names in NAMES.items():
        write("rtstruct", names, [*organs(), ~couch, couch], f"data/{case}/RS_{rater}.dcm", series)
    write("nifti", "ab", organs(), f"predictions/unet/{case}.nii.gz")


def test_the_study_leads_to_tables_for_a_paper():
    random, cases = np.random.default_rng(0), [f"HN{index:02}" for index in range(1, 6)]
    for index, case in enumerate(cases):
        write_case(case, random, -index)
    pd.DataFrame({"case": cases, "patient": [*"AABCD"], "site": [*"nnnss"]}).to_csv("cases.csv", index=False)
    for language, code in blocks(PAGE, "sh", "toml"):
        if language == "toml":
            Path("study.toml").write_text(code)
        else:
            # Running it in this process, and with the quickest method, spares most of the time.
            result = invoke(*shlex.split(code)[1:], "--method", "vote", "--no-pictures", "--jobs", 1)
            assert result.exit_code == 0, result.output
    follow(PAGE, ["python"])
    agreement = pd.read_excel("agreement.xlsx", index_col=0)
    assert agreement.tolerance.to_dict() == {"Lens_L": 1, "Parotid_L": 2}
    assert agreement.dice.str.fullmatch(r"0\.\d\d \(0\.\d\d to [01]\.\d\d\)").all()
    dice = pd.read_excel("model.xlsx").query("measure == 'dice'")
    assert (list(dice.cases), (dice["mean"] > 0.5).all()) == ([5, 5], True)
    assert set(pd.read_parquet("by-site/agreement.parquet").patients) == {4}
