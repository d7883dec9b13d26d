"""Runs one of the paper's experiments: python -m benchmarks.paper EXPERIMENT [PANELS] [--cases N]

PANELS holds lidc, riga-cup and riga-disc, each as <case>/image.* and <case>/rater-<n>.*.
Without it, only the synthetic images are used.
"""

import argparse
from pathlib import Path

from benchmarks.paper import claims, tables, times
from benchmarks.paper.trials import Datasets

EXPERIMENTS = {
    "table-1": tables.smoothness,
    "table-2": tables.trees,
    "table-3": tables.synthetic,
    "table-4": tables.nodules,
    "table-4-classifier": tables.nodules_by_classifier,
    "table-5": tables.retina,
    "agreement": tables.agreement,
    "filling": claims.filling,
    "consistency": claims.consistency,
    "hausdorff": claims.hausdorff,
    "times": times.times,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("panels", nargs="?", type=Path)
    parser.add_argument("--cases", type=int, default=120, help="at most this many cases of each set")
    arguments = parser.parse_args()
    EXPERIMENTS[arguments.experiment](Datasets(arguments.panels, arguments.cases))


if __name__ == "__main__":
    main()
