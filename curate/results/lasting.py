"""What an output folder has settled about its cohort, and uses again in every run."""

from collections.abc import Sequence
from functools import partial

from curate.execution.store import Store
from curate.exporting.labels import Labels
from curate.manifest.row import CaseRows
from curate.results import fingerprints
from curate.results.receipts import has_receipts
from curate.settled import Settled


def is_settled(store: Store, decide_anew: bool) -> bool:
    """Return whether earlier decisions hold. Until a mask has been issued, none does."""
    return has_receipts(store) and not decide_anew


def kept_decisions(store: Store, command: str, decide_anew: bool) -> Settled:
    """Return what `ingest` or `fuse` settled in earlier runs."""
    if not is_settled(store, decide_anew):
        return Settled()
    return Settled(store.ledger.kept("settled").get(command))


def keep_decisions(store: Store, command: str, settled: Settled) -> None:
    """Keep the decisions if the run goes ahead."""
    store.postpone(partial(store.ledger.keep, "settled", {command: settled.to_record()}))


def settled_labels(settled: Settled, cases: Sequence[CaseRows], continues: bool) -> Labels:
    """Return label values under which a new structure renumbers no other.

    The numbering starts afresh only if the cohort `continues` in no case, as after the structures were renamed.
    """
    issued = settled.topic("labels")
    labels = Labels.of((row for case in cases for row in case.rows), issued if continues else {})
    issued.clear()
    issued.update(labels.issued())
    return labels


def lasting_labels(store: Store, job: str, cases: Sequence[CaseRows]) -> Labels:
    """Return the same for a job whose results have no receipts."""
    digests = {fingerprints.of_case(case) for case in cases}
    earlier = store.ledger.kept("labels").get(job)
    if earlier:
        issued = {} if digests.isdisjoint(earlier["cases"]) else earlier["issued"]
    else:
        # Format version 1 kept the values among the cached records, with digests of another kind.
        issued = (store.ledger.recall("labels", job, "") or {}).get("issued", {})
    labels = Labels.of((row for case in cases for row in case.rows), issued)
    store.postpone(partial(store.ledger.keep, "labels", {job: {"cases": sorted(digests), "issued": labels.issued()}}))
    return labels
