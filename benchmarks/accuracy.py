"""The figures of docs/learned.md: `python -m benchmarks.accuracy PANELS` runs `curate compare` on each panel."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import curate

METHODS = ("learned", "staple", "vote")


def compared(panel, raters, work):
    """Each method's mean of each measure; None if the panel has too few raters."""
    manifest = work / f"{panel.name}.parquet"
    gold = {"references": "{case}/gold.*"} if any(panel.glob("*/gold.*")) else {}
    curate.ingest(panel, manifest, masks="{case}/rater-{rater}.*", images="{case}/image.*", **gold)
    if curate.read_manifest(manifest).to_pandas()["rater"].nunique() <= raters:
        return None
    out = curate.compare(manifest, work / f"{panel.name}-{raters}", methods=METHODS, raters=raters).output
    return pd.read_parquet(out / "scores.parquet").groupby("method").mean(numeric_only=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panels", type=Path)
    panels = sorted(path for path in parser.parse_args().panels.iterdir() if path.is_dir())
    with tempfile.TemporaryDirectory() as work:
        for raters in (2, 3):
            print(f"\n| {raters} raters | Dice | Gain | Hausdorff | Volume bias, % |\n" + "|---" * 5 + "|")
            gains = {}
            for panel in panels:
                if (means := compared(panel, raters, Path(work))) is not None:
                    dice, distance, bias = (means[name][[*METHODS]] for name in ("dice", "hausdorff", "volume_bias"))
                    gains[panel.name] = 100 * (dice["learned"] - dice.drop("learned").max())
                    cells = (
                        " / ".join(f"{100 * value:.1f}" for value in dice),
                        f"{gains[panel.name]:+.1f}",
                        " / ".join(f"{value:.1f}" for value in distance),
                        " / ".join(f"{100 * value:+.0f}" for value in bias),
                    )
                    print(f"| `{panel.name}` | {' | '.join(cells)} |", flush=True)
            print(
                f"| Mean of the real panels | | {pd.Series(gains).drop('synthetic', errors='ignore').mean():+.2f} | | |"
            )


if __name__ == "__main__":
    main()
