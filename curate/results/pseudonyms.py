"""The key to a folder's pseudonyms. It only ever grows, so that every report that was mailed can still be decoded."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from curate.execution.ledger import Disowning
from curate.execution.store import Store
from curate.files import content_hash
from curate.manifest.row import CaseRows
from curate.text import natural

if TYPE_CHECKING:
    from curate.report.summary import Tables

KEY = "pseudonyms.json"

_JOB = "pseudonyms"


def adopt_key(store: Store) -> None:
    """Take over a key that the ledger does not hold. Format version 1 kept it among the audit's files, which expire."""
    if store.ledger.has_kept(_JOB):
        return
    if KEY in store.ledger.files_of("audit"):
        store.ledger.enter([Disowning(KEY)])
    with suppress(OSError, ValueError):
        key = json.loads((store.folder / KEY).read_bytes())
        if isinstance(key, dict) and all(isinstance(pseudonym, str) for pseudonym in key.values()):
            store.ledger.adopt(_JOB, {KEY: content_hash([store.folder / KEY])})
            store.ledger.keep(_JOB, key)


def lasting_key(store: Store, tables: Tables, cases: Sequence[CaseRows]) -> tuple[dict[str, str], list[str]]:
    """Give new raters a pseudonym, and write the key. Return it, and a note if an edited key was set aside."""
    from curate.report.privacy import pseudonym_key

    notes = store.set_aside(_JOB)
    store.claim([KEY])
    # A rater whose cases all failed is in no table, but may still be part of a case's name.
    raters = {row.rater for case in cases for row in case.rows if row.role.is_rater}
    key = pseudonym_key(tables, store.ledger.kept(_JOB), raters)
    store.ledger.keep(_JOB, key)
    by_pseudonym = dict(sorted(key.items(), key=lambda item: natural(item[1])))
    with store.writing(_JOB) as stage:
        (stage / KEY).write_text(json.dumps(by_pseudonym, indent=1, ensure_ascii=False), encoding="utf-8")
    return key, notes
