"""`python -m benchmarks.accuracy PANELS` runs `curate compare` on each panel."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import curate

METHODS = ("learned", "staple", "vote")


def mean_scores(panel, raters, work):
    """Return each method's mean of each measure, or None if the panel has no rater to spare."""
    manifest = work / f"{panel.name}.parquet"
    references = "{case}/gold.*" if any(panel.glob("*/gold.*")) else ()
    curate.ingest(panel, manifest, masks="{case}/rater-{rater}.*", images="{case}/image.*", references=references)
    if curate.read_manifest(manifest).to_pandas()["rater"].nunique() <= raters:
        return None
    output = curate.compare(manifest, work / f"{panel.name}-{raters}", methods=METHODS, raters=raters).output
    return pd.read_parquet(output / "scores.parquet").groupby("method").mean(numeric_only=True).loc[list(METHODS)]


def print_table(panels, raters, work):
    """Print a row for each panel. The gain is in Dice points, over the better of STAPLE and voting."""
    print(f"\n| {raters} raters | Dice | Gain | Hausdorff | Volume bias, % |\n" + "|---" * 5 + "|")
    gains = {}
    for panel in panels:
        means = mean_scores(panel, raters, work)
        if means is None:
            continue
        dice = means["dice"]
        gains[panel.name] = 100 * (dice["learned"] - dice.drop("learned").max())
        cells = (
            " / ".join(f"{100 * value:.1f}" for value in dice),
            f"{gains[panel.name]:+.1f}",
            " / ".join(f"{value:.1f}" for value in means["hausdorff"]),
            " / ".join(f"{100 * value:+.0f}" for value in means["volume_bias"]),
        )
        print(f"| `{panel.name}` | {' | '.join(cells)} |", flush=True)
    mean_gain = pd.Series(gains).drop("synthetic", errors="ignore").mean()
    print(f"| Mean of the real panels | | {mean_gain:+.2f} | | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panels", type=Path)
    panels = sorted(path for path in parser.parse_args().panels.iterdir() if path.is_dir())
    with tempfile.TemporaryDirectory() as work:
        for raters in (2, 3):
            print_table(panels, raters, Path(work))


if __name__ == "__main__":
    main()
