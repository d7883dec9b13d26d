"""Audit tables of any size, filled with random numbers, and pictures to go with them."""

from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import combinations, islice, product

import numpy as np
import pandas as pd

from curate.auditing.cohort import Audit
from curate.auditing.queue import QueueEntry
from curate.auditing.raters import RaterVerdict
from curate.auditing.tables import NUMBER, TABLES, table
from curate.findings import Names
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Image
from curate.report.page import Provenance, pictured, render, render_case
from curate.report.pictures import picture
from curate.report.privacy import pseudonym_key
from curate.votes.rules import Rules

RUN = Provenance("spring-study", "2031-04-05", "vote", {"keep_gaps": False, "seed": 7}, {"curate": "9.8.7"})


def tables_of(raters=("a", "b", "c"), cases=("one", "two"), structures=("liver",), findings=(), pairs=None):
    random = np.random.default_rng(0)

    def filled(name, keys, rows, **constants):
        frame = pd.DataFrame(list(rows), columns=keys).assign(**constants)
        for column, dtype in TABLES[name].items():
            if dtype == NUMBER and column not in frame:
                stem, _, end = column.rpartition("_")
                margin = {"low": -0.03, "high": 0.03}.get(end)
                frame[column] = frame[stem] + margin if margin else random.uniform(0.6, 0.95, len(frame))
        return table(name, frame)

    entries = list(product(cases, structures))
    pairs = islice(((structure, *pair) for structure in structures for pair in combinations(sorted(raters), 2)), pairs)
    rated = [(*entry, rater) for entry in entries for rater in raters]
    tables = {
        **{name: table(name, []) for name in TABLES},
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
        "cases": filled("cases", ["case", "structure"], entries, rank=range(1, len(entries) + 1), raters=len(raters)),
        "findings": table("findings", [vars(finding) for finding in findings]),
        "agreement": filled("agreement", ["structure"], structures, cases=len(cases), raters=len(raters)),
    }
    row = {"dice": 0.8, "disputed": 0.3, "furthest": (0.6, raters[0]) if raters else None}
    queue = [QueueEntry({**row, "case": case, "structure": structure}, []) for case, structure in entries]
    verdicts = [RaterVerdict(None, has_colleagues=True)] * len(tables["raters"])
    counts = Counter((finding.case, finding.structure) for finding in findings)
    tables["cases"]["findings"] = [counts[entry] for entry in entries]
    audit = Audit(tables, findings, queue, verdicts)
    return replace(audit, tables=audit.worded(Names()))


def picture_of(case, structure, raters):
    return {**_picture_by(tuple(raters)), "case": case, "structure": structure}


@cache
def _picture_by(raters):
    """Nested blocks on five slices; the last rater leaves out the last slice."""
    grid = Grid.plain((7, 64, 64), (2, 1, 1))
    annotations = tuple(
        Annotation("any", rater, Mask.of(np.ones((5 - (rater == raters[-1]), 10 + place, 12)), (1, 20, 20)))
        for place, rater in enumerate(raters)
    )
    image = Image.of(np.random.default_rng(0).random(grid.shape), grid)
    return picture(Case("any", grid, annotations, image), "any", annotations[0].mask, Rules())


def page_of(tables, run=RUN, pseudonyms=False):
    raters = list(tables["raters"]["rater"].unique())
    pictures = [picture_of(*entry, raters) for entry in pictured(tables) if raters]
    return render(tables, run, pictures, pseudonym_key(tables) if pseudonyms else None)


def case_page_of(drawn):
    raters = [rater["name"] for rater in drawn["raters"]]
    return render_case(drawn["case"], tables_of(raters, [drawn["case"]], [drawn["structure"]]), RUN, [drawn], raters)
