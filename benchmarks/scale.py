"""How time and memory grow with the job: `python -m benchmarks.scale [cases] [rerun] [largest] [commands]`."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.speed import inputs
from benchmarks.speed.timing import CURATE, PATTERNS, time_commands
from curate.fusion.method import METHODS

EXPORT_FORMATS = ("dicom-seg", "rtstruct", "seg-nrrd", "png")


def whole_run(work, title, data):
    """Print the cost of `curate run`, and that of running it again after one mask has changed."""
    command = [CURATE, "run", data, "-o", work / "out", *PATTERNS]
    cost = time_commands(command, out=work / "out")
    mask = data / "0" / "rater-0.nii.gz"
    original = mask.read_bytes()
    try:
        inputs.save(np.roll(sitk.GetArrayFromImage(sitk.ReadImage(mask)), 1, axis=2), mask)
        again = time_commands(command, repeats=1)
    finally:
        mask.write_bytes(original)
    memory = f"{cost.coordinator_megabytes:,.0f} MB | {cost.megabytes:,.0f} MB"
    print(f"| {title} | {cost.seconds:.3g} s | {again.seconds:.3g} s | {memory} |", flush=True)


def print_heading():
    print("\n| `curate run` on | Time | After one change | Coordinator | All processes |\n" + "|---" * 5 + "|")


def cases(work):
    """Time cohorts of many small cases."""
    print_heading()
    for count in (1_000, 10_000):
        data = inputs.nifti_cohort(work / f"{count} small", [((4, 24, 24), (2, 9, 9))], count, (8, 48, 48), 3, 1.5)
        whole_run(work, f"{count:,} cases of 48×48×8, 3 raters", data)


def rerun(work):
    """Time a cohort whose cases have the size of a cropped MRI."""
    print_heading()
    data = inputs.nifti_cohort(work / "1000 medium", [((12, 48, 48), (7, 20, 24))], 1000, (24, 96, 96), 3)
    whole_run(work, "1,000 cases of 96×96×24, 3 raters", data)


def largest(work):
    """Time one very large case."""
    print_heading()
    shape = (1000, 512, 512)
    data = inputs.nifti_cohort(work / "largest", inputs.many_structures(100, shape), 1, shape, raters=5)
    whole_run(work, "one 512×512×1000 CT, 5 raters, 100 structures", data)


def commands(work):
    """Time every command and method on a usual cohort, and on ten times its voxels, raters and structures."""
    usual, large = (40, 192, 192), (86, 414, 414)
    cohorts = {
        "usual": (inputs.many_structures(2, usual), usual, 3),
        "10× voxels": (inputs.many_structures(2, large), large, 3),
        "10× raters": (inputs.many_structures(2, usual), usual, 30),
        "10× structures": (inputs.many_structures(20, usual), usual, 3),
    }
    out, times = work / "out", {}
    for name, (scene, shape, raters) in cohorts.items():
        data, manifest = inputs.nifti_cohort(work / name, scene, 4, shape, raters), work / f"{name}.parquet"
        lines = {
            "ingest": ["ingest", data, "-o", manifest, *PATTERNS],
            "check": ["check", manifest],
            **{f"fuse --method {method}": ["fuse", manifest, "-o", out, "--method", method] for method in METHODS},
            "audit": ["audit", manifest, "-o", out],
            "compare --raters 2": ["compare", manifest, "-o", out, "--raters", "2"],
            **{f"export --format {to}": ["export", manifest, "-o", out, "--format", to] for to in EXPORT_FORMATS},
        }
        for title, line in lines.items():
            times.setdefault(title, []).append(time_commands([CURATE, *line], out=out, repeats=1).seconds)
    print(f"\n| Seconds for 4 cases | {' | '.join(cohorts)} |\n" + "|---" * (len(cohorts) + 1) + "|")
    for title, seconds in times.items():
        print(f"| `{title}` | {' | '.join(f'{each:.1f}' for each in seconds)} |")


if __name__ == "__main__":
    trials = {trial.__name__: trial for trial in (cases, rerun, largest, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", default=list(trials))
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "curate-benchmark"))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.trials:
        trials[name](arguments.work)
