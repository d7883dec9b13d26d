import re

import curate
from tests.cohorts import PATTERNS, load, save, write_cohort


def test_show_and_an_audit_elsewhere_picture_the_consensus_or_else_a_majority_vote(tmp_path):
    data = write_cohort(tmp_path / "spring-study", 2)
    save(data / "001/rater-b.nii.gz", load(data / "001/rater-b.nii.gz")[::-1])
    manifest = curate.ingest(data, tmp_path / "cohort.parquet", **PATTERNS, jobs=1).output

    def pages(manifest, name):
        shown = curate.show(manifest, "001", tmp_path / f"{name}.html").output
        report = curate.audit(manifest, tmp_path / name, jobs=1).output / "report.html"
        return shown.read_text(), report.read_text()

    unfused = pages(manifest, "unfused")
    curate.run(data, tmp_path / "out", **PATTERNS, method="staple", pictures=False, jobs=1)
    fused = pages(tmp_path / "out/manifest.parquet", "fused")
    for name, page in zip(["Majority vote"] * 2 + ["Consensus"] * 2, [*unfused, *fused]):
        assert f"<span>{name}<small>" in page
        assert re.search(r'consensus" d="M', page)
        assert re.search("rater &#39;b&#39; is (mirrored|shifted)", page)
        assert "spring-study" in page
    assert re.search(r'(?s)class="data scores".*>b</th>\s*<td data-value="0.0">', unfused[0])
    assert re.search(r"<dt>method</dt>\s*<dd>staple</dd>", fused[1])
