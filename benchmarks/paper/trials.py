"""The data of the experiments, taking annotations away from it, and scoring what the methods make of the rest."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.synthetic import synthetic_cases
from curate.fusion.engine import Engine
from curate.fusion.method import method_named
from curate.ingestion.ingest import ingest
from curate.ingestion.options import IngestOptions
from curate.manifest.loading import load_case
from curate.metrics.distances import radial_error
from curate.metrics.overlap import overlap
from curate.metrics.pair import MaskPair
from curate.tasks import in_turn
from curate.votes.rules import Rules

PANELS = ("lidc", "riga-cup", "riga-disc")


@dataclass(frozen=True)
class Datasets:
    folder: Path | None
    """The folder of the real panels. Without it, there are only the synthetic images."""
    limit: int
    """At most this many cases of each set are used."""

    def names(self, panels=PANELS):
        return ["synthetic", *(panels if self.folder else ())]

    def with_all_raters(self, name):
        """Return a set's cases, which have one structure each."""
        if name == "synthetic":
            return synthetic_cases(self.limit)
        if self.folder is None:
            raise SystemExit(f"This experiment needs the folder that holds {name}.")
        options = IngestOptions(masks=["{case}/rater-{rater}.*"], images=["{case}/image.*"])
        manifest = ingest(self.folder / name, options, in_turn).manifest
        return [load_case(rows) for rows in manifest.cases()[: self.limit]]

    def with_three_raters(self, name):
        """Return cases with three random raters. Where the truth is unknown, the others' majority is the reference."""
        random, cases = np.random.default_rng(0), []
        for case in self.with_all_raters(name):
            raters = [case.annotations[index] for index in random.permutation(len(case.annotations))]
            references = case.references or {raters[0].structure: majority(case, raters[3:])}
            cases.append(replace(case, annotations=tuple(raters[:3]), references=references))
        return cases


def with_raters_removed(cases, counts=(1,)):
    """Remove random raters from each slice, as many as a random one of `counts`. They count as missing there."""
    random, result = np.random.default_rng(1), []
    for case in cases:
        order = random.permuted(np.tile(np.arange(len(case.annotations)), (case.grid.shape[0], 1)), axis=1)
        annotated_slices = random.choice(counts, case.grid.shape[0]) <= order.T
        kept = [
            replace(own, mask=own.mask.on_slices(on), annotated_slices=on)
            for own, on in zip(case.annotations, annotated_slices)
        ]
        result.append(replace(case, annotations=tuple(kept)))
    return result


def fuse(case, method="gcme", **parameters):
    """Return the consensus mask of a case that has one structure."""
    (structure,) = case.structures
    roster = {structure: [annotation.rater for annotation in case.annotations]}
    present = tuple(annotation for annotation in case.annotations if annotation.coverage(case.grid).any())
    engine = Engine(method_named(method, parameters), Rules(), roster)
    return engine.fuse(replace(case, annotations=present))[structure].mask


def majority(case, annotations):
    return fuse(replace(case, annotations=tuple(annotations)), "vote")


def truth(case):
    (reference,) = case.references.values()
    return reference


def fused_dice(cases, method="gcme", **parameters):
    """Return the Dice of each case's consensus with its reference, in percent."""
    return np.array([100 * overlap(fuse(case, method, **parameters), truth(case)).dice for case in cases])


def measure(mask, case):
    """Return the paper's measures: Dice, the Hausdorff distance, the overlap S and the boundary error B."""
    shared, distances = overlap(mask, truth(case)), MaskPair(mask, truth(case), case.grid).distances
    return {
        "Dice": 100 * shared.dice,
        "HD": distances.hausdorff if distances else None,
        "S": 100 * shared.jaccard,
        "B": radial_error(mask, truth(case), case.grid),
    }


def show(title, rows):
    """Print a table that is given as {row: {column: value}}."""
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(f"\n{title}\n{table.to_string(float_format='{:.2f}'.format, na_rep='-')}", flush=True)
