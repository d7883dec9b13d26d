"""Loading a case with its findings, which a command computes once for learning, fusing and auditing."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from curate.files import atomic
from curate.findings import Finding
from curate.manifest.loading import load_case
from curate.manifest.row import CaseRows
from curate.model import Case
from curate.results import fingerprints
from curate.screening.screen import screen
from curate.votes.rules import Rules


@dataclass(frozen=True)
class Screener:
    rules: Rules
    scratch: Path
    """A folder that all workers share, and that lasts as long as the command."""

    def load(self, rows: CaseRows) -> tuple[Case, list[Finding]]:
        """Return the case and its findings."""
        case = load_case(rows)
        return case, self.findings(rows, case)

    def findings(self, rows: CaseRows, case: Case) -> list[Finding]:
        """Return the findings of the case that these rows hold. The first worker to ask leaves them for the others."""
        file = self.scratch / "findings" / fingerprints.fingerprint(fingerprints.of_case(rows), asdict(self.rules))
        if not file.exists():
            with atomic(file) as partial:
                partial.write_text(json.dumps([finding.to_record() for finding in screen(case, self.rules)]))
        return [Finding(**record) for record in json.loads(file.read_text())]
