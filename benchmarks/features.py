"""The cost of objects, channels, layout checks, candidates and the review app: `python -m benchmarks.features`."""

import shutil
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np

import curate
from benchmarks.speed import inputs
from benchmarks.speed.timing import CURATE, time_commands

SIZES = {"4 cases of 96×96×32, 8 lesions": ((32, 96, 96), 8), "4 of 256×256×160, 300": ((160, 256, 256), 300)}
MASKS, IMAGE = "{case}/rater-{rater}.nii.gz", "{case}/t1.nii.gz"
JOBS = {
    "`ingest`, with patterns": ("ingest", {"masks": MASKS, "images": IMAGE}),
    "`ingest`, inferring the layout": ("ingest", {}),
    "`run`": ("run", {"masks": MASKS, "images": IMAGE}),
    "`run`, three channels": ("run", {"masks": MASKS, "images": "{case}/t{channel}.nii.gz"}),
    "`run`, a candidate": ("run", {"masks": MASKS, "images": IMAGE, "candidates": "{case}/prediction-{rater}.nii.gz"}),
}


def lesion_cohort(folder, shape, lesions):
    """Return a cohort with three raters, a model's masks and three channels."""

    def make():
        for case in range(4):
            random = np.random.default_rng(case)
            scene = [(centre, np.minimum(radii, (4, 6, 6))) for centre, radii in inputs.many_structures(lesions, shape)]
            drawings = [inputs.drawings(scene[first : first + 200], shape, 4, random, 1.5) for first in (0, 200)]
            truth, *drawn = np.any([[own_truth, *own] for own_truth, own in drawings], axis=0).astype(np.uint8)
            for name, voxels in zip(("rater-a", "rater-b", "rater-c", "prediction-net"), drawn):
                inputs.save(voxels, folder / f"case{case}" / f"{name}.nii.gz")
            for channel in (1, 2, 3):
                inputs.save(inputs.scan(truth, random), folder / f"case{case}" / f"t{channel}.nii.gz")

    return inputs.made_once(folder, make)


def both_ways(command, options, data, out):
    """Return the seconds of a job from the command line, and from a Python process that has done one before."""
    target = out / "manifest.parquet" if command == "ingest" else out
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    from_shell = time_commands([CURATE, command, data, "-o", target, *flags], out=out, repeats=1).seconds
    shutil.rmtree(out)
    start = time.perf_counter()
    getattr(curate, command)(data, target, **options)
    return from_shell, time.perf_counter() - start


def review(out):
    """Return the seconds until the app gives its link, and then until a case's viewer has arrived."""
    start = time.perf_counter()
    with subprocess.Popen([CURATE, "review", out, "--no-browser"], stdout=subprocess.PIPE, text=True) as app:
        try:
            link = next(word for line in app.stdout for word in line.split() if word.startswith("http"))
            started = time.perf_counter()
            urllib.request.urlopen(link.replace("/?", "/viewer?") + "&name=case0").read()
            return started - start, time.perf_counter() - started
        finally:
            app.terminate()


def main():
    work = Path(tempfile.gettempdir(), "curate-benchmark")
    out, rows = work / "out", {}
    with tempfile.TemporaryDirectory() as warm_up:
        curate.demo(warm_up)
    for shape, lesions in SIZES.values():
        data = lesion_cohort(work / f"{lesions} lesions", shape, lesions)
        for title, job in JOBS.items():
            rows.setdefault(title, []).append(both_ways(*job, data, out))
        rows.setdefault("`review`: the start, and then a case", []).append(review(out))
    print(f"| Seconds from the command line, and from Python | {' | '.join(SIZES)} |\n" + "|---" * 3 + "|")
    for title, cells in rows.items():
        print(f"| {title} | {' | '.join(f'{first:.1f}, {second:.1f}' for first, second in cells)} |")


if __name__ == "__main__":
    main()
