"""Time curate beside its peers, on the same cores: `python -m benchmarks.speed [RACE ...]`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed.races import RACES


def cost_cell(cost):
    if cost is None:
        return ""
    if not cost.megabytes:
        return f"{cost.seconds:.3g} s"
    return f"{cost.seconds:.3g} s, {cost.megabytes:,.0f} MB"


def table_row(result):
    ours, theirs = result.ours, result.theirs
    speedup = memory = ""
    if theirs:
        speedup = f"**{theirs.seconds / ours.seconds:.3g}×**"
        if theirs.megabytes and ours.megabytes:
            memory = f"{ours.megabytes / theirs.megabytes:.2f}×"
    goal = f"{result.goal}×" if result.goal else ""
    cells = (result.job, result.peer or "", cost_cell(ours), cost_cell(theirs), speedup, goal, memory, result.agreement)
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(RACES), help=f"any of: {', '.join(RACES)}")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "curate-benchmark"), help="needs 6 GB")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    print("| Job | Peer | curate | The peer | Faster by | Goal | Memory | Agreement |\n" + "|---" * 8 + "|")
    for name in arguments.races:
        for result in RACES[name](arguments.work):
            print(table_row(result), flush=True)


if __name__ == "__main__":
    main()
