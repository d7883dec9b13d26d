"""Time curate beside its peers, on the same cores: `python -m benchmarks.speed [RACE ...]`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed.races import RACES


def cell(cost):
    return "" if cost is None else f"{cost.seconds:.3g} s" + (f", {cost.megabytes:,.0f} MB" if cost.megabytes else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(RACES), help=f"any of: {', '.join(RACES)}")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "curate-benchmark"), help="needs 6 GB")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    print("| Job | Peer | curate | The peer | Faster by | Goal | Memory | Agreement |\n" + "|---" * 8 + "|")
    for name in arguments.races:
        for job, peer, goal, ours, theirs, check in RACES[name](arguments.work):
            speed = f"**{theirs.seconds / ours.seconds:.3g}×**" if theirs else ""
            memory = (
                f"{ours.megabytes / theirs.megabytes:.2f}×" if theirs and theirs.megabytes and ours.megabytes else ""
            )
            cells = (job, peer or "", cell(ours), cell(theirs), speed, f"{goal}×" if goal else "", memory, check)
            print(f"| {' | '.join(cells)} |", flush=True)


main()
