"""Fusing one case and writing its files, which is a worker's part of `curate fuse`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from curate.auditing.tables import TABLES
from curate.decisions import hashes
from curate.decisions.cohort import overrides_of
from curate.decisions.following import fuse_as_decided
from curate.errors import InputError
from curate.exporting.labels import Labels
from curate.exporting.masks import OutputMask, Style, write_masks
from curate.findings import Finding
from curate.formats import format_named
from curate.fusion.engine import Engine
from curate.fusion.method import Arrays
from curate.manifest.loading import load_case
from curate.manifest.row import CaseRows, Row
from curate.model import Case, Consensus, Role
from curate.results import written
from curate.results.objects import object_rows
from curate.results.screened import Screener

EXPECTED_DICE = "expected_dice"
"""The column of consensus.parquet that forecasts how well a second rater would agree with the only one."""


class FusedCase(TypedDict):
    """What is known of a fused case besides its files, as JSON values."""

    rows: list[tuple[written.WrittenMask, dict[str, Any]]]
    """Each structure's mask, with the further columns of its row in consensus.parquet."""
    findings: list[dict[str, Any]]
    """The rows of findings.parquet. Like all else here, they leave out the name of the case, which may change."""
    image: bool
    objects: NotRequired[list[dict[str, Any]]]
    """The rows of objects.parquet, less the case's name."""


def load_for_fusion(screener: Screener | None, rows: CaseRows) -> tuple[Case, list[Finding] | None]:
    """Return the case and its findings, which are None if the method takes no notice of them."""
    case, findings = screener.load(rows) if screener else (load_case(rows), None)
    if not case.annotations:
        raise InputError(f"case {case.name}: no rater annotated it. Check the patterns or the table.")
    return case, findings


@dataclass(frozen=True)
class CaseFusion:
    """All that a worker needs to fuse a case, apart from the case."""

    engine: Engine
    model: Arrays
    screener: Screener | None
    style: Style
    labels: Labels
    probabilities: bool

    def __call__(self, folder_name: str, rows: CaseRows, stage: Path) -> FusedCase:
        """Write the case's masks into `stage`/masks/`folder_name`, and its probability maps likewise."""
        drawn, findings = load_for_fusion(self.screener, rows)
        case, fused = fuse_as_decided(self.engine, self.model, drawn, findings, overrides_of(rows))
        templates = [row for row in _templates(rows) if row.structure.name in fused]
        outputs = [_to_write(case, row, fused[row.structure.name]) for row in templates]
        style = self._style_for(templates)
        masks = write_masks(outputs, case.grid, stage / "masks" / folder_name, style, self.labels)

        columns = {
            name: _columns(consensus) | hashes.columns(drawn, name, consensus) for name, consensus in fused.items()
        }
        if self.probabilities:
            folder = stage / "probabilities" / folder_name
            for output in outputs:
                structure = output.row.structure.name
                soft = replace(output, fraction=fused[structure].probability())
                soft_format = style.format_for(output.row).for_probabilities()
                (row,) = write_masks([soft], case.grid, folder, Style(soft_format.name), self.labels)
                columns[structure]["probability_path"] = row.mask.path.relative_to(stage).as_posix()
        return FusedCase(
            rows=[(written.to_record(row, stage), columns[row.structure.name]) for row in masks],
            findings=[_table_row(finding) for finding in findings or ()],
            image=case.image is not None,
            objects=object_rows(fused, case.grid),
        )

    def _style_for(self, templates: Sequence[Row]) -> Style:
        """Give each structure its own file if they were free to overlap and the chosen format cannot hold that."""
        style = self.style
        if not style.format or style.priority or "overlap" in format_named(style.format).can:
            return style
        if any("overlap" in format_named(row.mask.format).can for row in templates):
            return replace(style, split=True)
        return style


def _templates(rows: CaseRows) -> list[Row]:
    """Return for each structure the row whose conventions the consensus follows.

    That is a row in the commonest format, and of those the one whose file holds the most structures.
    """
    voting = [row for row in rows.rows if row.role.votes]
    formats = Counter(row.mask.format for row in voting)
    sizes = Counter(row.mask.files[0] for row in voting)
    # Ties go by name, which puts SEG before RTSTRUCT, whose contours other programs may fill differently.
    ranked = sorted(voting, key=lambda row: (-formats[row.mask.format], row.mask.format, -sizes[row.mask.files[0]]))
    best: dict[str, Row] = {}
    for row in ranked:
        best.setdefault(row.structure.name, row)
    return [best[structure] for structure in sorted(best)]


def _to_write(case: Case, template: Row, consensus: Consensus) -> OutputMask:
    annotated_slices = np.logical_or.reduce([vote.coverage(case.grid) for vote in case.of(template.structure.name)])
    # How one rater's mask was made says nothing of the consensus.
    structure = replace(template.structure, algorithm_type="", algorithm_name="")
    row = replace(template, structure=structure, rater="consensus", read="1", role=Role.CONSENSUS)
    instances = [fused.mask for fused in consensus.objects] if consensus.numbered else None
    return OutputMask(row, consensus.mask, None if annotated_slices.all() else annotated_slices, instances=instances)


def _table_row(finding: Finding) -> dict[str, Any]:
    return {name: getattr(finding, name) for name in TABLES["findings"] if name != "case"}


def _columns(consensus: Consensus) -> dict[str, Any]:
    """Return the columns that consensus.parquet has beyond those of any manifest."""
    return {
        "voxels": consensus.mask.count,
        "raters": sorted(consensus.weights),
        "weights": [float(weight) for _, weight in sorted(consensus.weights.items())],
        "filled_in": sorted(rater for rater, slices in consensus.filled.items() if len(slices)),
        "notes": " ".join(consensus.notes) or None,
        **({} if consensus.expected_dice is None else {EXPECTED_DICE: consensus.expected_dice}),
    }
