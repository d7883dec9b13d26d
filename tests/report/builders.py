"""Audit tables of any size, filled with random numbers, and pictures to go with them."""

from itertools import combinations, islice, product

import numpy as np
import pandas as pd

from curate.auditing.tables import NUMBER, TABLES, table
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Image
from curate.report.page import pictured, render
from curate.report.pictures import picture
from curate.text import named

RUN = {"method": "vote", "parameters": {"keep_gaps": False}, "seed": 7, "versions": {"curate": "9.8.7"}}


def tables_of(raters=("a", "b", "c"), cases=("one", "two"), structures=("liver",), findings=(), pairs=None):
    random = np.random.default_rng(0)

    def filled(name, keys, rows, **constants):
        frame = pd.DataFrame(list(rows), columns=keys).assign(**constants)
        for column, (dtype, _) in TABLES[name].items():
            if dtype == NUMBER and column not in frame:
                stem, _, end = column.rpartition("_")
                margin = {"low": -0.03, "high": 0.03}.get(end)
                frame[column] = frame[stem] + margin if margin else random.uniform(0.6, 0.95, len(frame))
        return table(name, frame)

    entries = list(product(cases, structures))
    pairs = islice(((structure, *pair) for structure in structures for pair in combinations(sorted(raters), 2)), pairs)
    reason = f"Look at {named(*sorted(raters)[:3])}." if raters else "The votes differ."
    rated = [(*entry, rater) for entry in entries for rater in raters]
    return {
        "ratings": filled("ratings", ["case", "structure", "rater"], rated, unit="mm", read="1"),
        "raters": filled(
            "raters",
            ["structure", "rater"],
            product(structures, raters),
            cases=len(cases),
            unit="mm",
            rank=1,
            findings=0,
        ),
        "pairs": filled("pairs", ["structure", "rater", "other_rater"], pairs, separable=False),
        "cases": filled(
            "cases", ["case", "structure"], entries, rank=range(1, len(entries) + 1), reason=reason, raters=len(raters)
        ),
        "findings": table("findings", [vars(finding) for finding in findings]),
        "agreement": filled("agreement", ["structure"], structures, cases=len(cases), raters=len(raters)),
    }


def picture_of(case, structure, raters):
    """Nested blocks on five slices; the last rater leaves out the last slice."""
    grid = Grid.plain((7, 64, 64), (2, 1, 1))
    annotations = tuple(
        Annotation(structure, rater, Mask.of(np.ones((5 - (rater == raters[-1]), 10 + place, 12)), (1, 20, 20)))
        for place, rater in enumerate(raters)
    )
    image = Image.of(np.random.default_rng(0).random(grid.shape), grid)
    return picture(Case(case, grid, annotations, image), structure, annotations[0].mask)


def page_of(tables, run=RUN, **options):
    raters = list(tables["raters"]["rater"].unique())
    return render(tables, run, [picture_of(*entry, raters) for entry in pictured(tables) if raters], **options)
