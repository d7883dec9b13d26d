"""The examples in manifests/ mean what their README says."""

from pathlib import Path

from tests.ingestion.folders import blob, holds, ingested, listing, noise, save

EXAMPLE = Path(__file__).parents[2] / "manifests/example"


def test_the_example_table_and_config(tmp_path):
    for name, tumour in {"007/rater-1": 2, "007/rater-2": 3, "007/gold": 2, "012/rater-1": 2}.items():
        save(tmp_path / f"{name}.nii.gz", blob(0) + tumour * blob(1) + 9 * blob(2))
        save((tmp_path / name).with_name("ct.nii.gz"), noise())
    config = (EXAMPLE / "config.toml").read_text(encoding="utf-8")
    result = ingested(tmp_path, config, table=EXAMPLE / "annotations.csv")
    drawn = {("liver", "rater-1"): blob(0) + blob(1), ("tumour", "rater-1"): blob(1)}
    partly = {(name, "rater-2"): voxels * [[[0]], [[1]], [[0]], [[0]]] for (name, _), voxels in drawn.items()}
    holds(result, "007", drawn | partly)
    holds(result, "012", drawn)
    assert listing(result, "reference") == {("007", name, "reference") for name in ("liver", "tumour")}
    assert {(row.case, row.extra["site"]) for row in result.manifest.rows} == {("007", "north"), ("012", "south")}
