"""Running a comparison of fusion methods."""

import math
from collections.abc import Mapping

import pandas as pd

from curate.comparison.held_out import score_held_out
from curate.comparison.options import CompareOptions
from curate.comparison.result import Comparison, summarise
from curate.comparison.trial import Loader, Trial
from curate.errors import InputError
from curate.metrics.registry import COMPARED
from curate.tasks import Mapper
from curate.text import counted


def compare_methods(
    loaders: Mapping[str, Loader], run: Mapper, options: CompareOptions, patients: Mapping[str, str] | None = None
) -> Comparison:
    """Score the methods on a cohort. A case that fails is reported, and left out for all methods alike.

    `loaders` loads each case by name, and `patients` names the patient of each, if some have several.
    """
    trial = Trial(loaders, run, options)
    if options.protocol == "classifier":
        from curate.comparison.classifier import score_by_classifier  # It brings in numba.

        score_by_classifier(trial)
    else:
        score_held_out(trial)
    if not trial.rows:
        reasons = [*trial.notes, *(f"Case {own.case} failed: {own.message}" for own in trial.failures[:1])]
        why = " ".join(reasons) or "Nobody drew anything."
        raise InputError(f"These data cannot compare methods. {why} {_remedy(options)}")

    keys = ["case", "structure", "method", "against", "unit"]
    scores = pd.DataFrame(trial.rows).groupby(keys, sort=False)[list(COMPARED)].mean()
    scores = scores.reset_index().sort_values(["case", "structure"], kind="stable", ignore_index=True)
    with_empty_mask = {row["case"] for row in trial.rows if math.isnan(row["hausdorff"])}
    if with_empty_mask:
        trial.notes.append(
            f"In {counted(len(with_empty_mask), 'case')}, a consensus or its judge was empty. Dice and S count that; "
            "the distances leave it out for all methods."
        )
    summary = summarise(scores, options.methods, patients or {})
    return Comparison(scores, summary, tuple(trial.notes), tuple(dict.fromkeys(trial.failures)))


def _remedy(options: CompareOptions) -> str:
    if options.protocol == "classifier":
        return "The classifier protocol needs five cases with images."
    if options.raters is not None:
        return "Pass fewer --raters, or none."
    return "A comparison needs three raters of a case, or two and a gold mask: see --references of `curate ingest`."
