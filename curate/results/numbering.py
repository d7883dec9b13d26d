"""Label values that hold from run to run, so that a new structure renumbers no mask that was issued."""

from collections.abc import Sequence

from curate.execution.store import Store
from curate.exporting.labels import Labels
from curate.manifest.row import CaseRows
from curate.results import fingerprints


def lasting_labels(store: Store, job: str, cases: Sequence[CaseRows]) -> Labels:
    """The numbering starts afresh only when no case is as it was, as after the structures were renamed."""
    keys = {fingerprints.of_case(case) for case in cases}
    earlier = store.recall("labels", job, "")
    issued = earlier["issued"] if earlier and not keys.isdisjoint(earlier["cases"]) else {}
    labels = Labels.of((row for case in cases for row in case.rows), issued)
    issued = {name: (number, name in labels.mapped) for name, number in labels.numbers.items()}
    store.remember("labels", job, "", {"cases": sorted(keys), "issued": issued})
    return labels
