"""Running a comparison of fusion methods."""

import math
from collections.abc import Callable, Mapping, Sequence

from curate.comparison.held_out import score_held_out
from curate.comparison.inventory import take_inventory
from curate.comparison.options import CompareOptions
from curate.comparison.result import Comparison
from curate.errors import InputError
from curate.fusion.cohort import Named
from curate.metrics.registry import COMPARED
from curate.model import Case
from curate.tasks import Mapper
from curate.text import counted


def compare_methods[Handle: Named](
    handles: Sequence[Handle],
    load: Callable[[Handle], Case],
    run: Mapper,
    options: CompareOptions,
    patients: Mapping[str, str] | None = None,
) -> Comparison:
    """Score the methods on a cohort. A case that fails is reported, and left out for all methods alike.

    `patients` names the patient of each case, if some have several.
    """
    cases, failures = take_inventory(handles, load, run, options.rules)
    if options.protocol == "classifier":
        from curate.comparison.classifier import score_by_classifier  # It brings in numba.

        scored = score_by_classifier(cases, load, run, options)
    else:
        scored = score_held_out(cases, load, run, options)
    failures += scored.failures
    if not scored.rows:
        reasons = [*scored.notes, *(f"Case {own.case} failed: {own.message}" for own in failures[:1])]
        why = " ".join(reasons) or "Nobody drew anything."
        raise InputError(f"These data cannot compare methods. {why} {_remedy(options)}")

    # These are imported only here, so that workers need no pandas.
    import pandas as pd

    from curate.comparison.summary import summarise

    keys = ["case", "structure", "method", "against", "unit"]
    scores = pd.DataFrame(scored.rows).groupby(keys, sort=False)[list(COMPARED)].mean()
    scores = scores.reset_index().sort_values(["case", "structure"], kind="stable", ignore_index=True)
    with_empty_mask = {row["case"] for row in scored.rows if math.isnan(row["hausdorff"])}
    if with_empty_mask:
        scored.notes.append(
            f"In {counted(len(with_empty_mask), 'case')}, a consensus or its judge was empty. Dice and S count that; "
            "the distances leave it out for all methods."
        )
    summary = summarise(scores, options.methods, patients or {})
    return Comparison(scores, summary, tuple(scored.notes), tuple(dict.fromkeys(failures)))


def _remedy(options: CompareOptions) -> str:
    if options.protocol == "classifier":
        return "The classifier protocol needs five cases with images."
    if options.raters is not None:
        return "Pass fewer --raters, or none."
    return "A comparison needs three raters of a case, or two and a gold mask: see --references of `curate ingest`."
