"""Plants faults in real panels, and measures what the audit finds, what it wrongly raises and what fusion loses.

    python benchmarks/faults.py PANELS [--only lidc,cfos]   # faults found, and findings on untouched masks
    python benchmarks/faults.py PANELS --method learned     # the consensus with a faulty rater

PANELS holds <panel>/<case>/image.* and rater-<n>.*. Folders named riga-cup and riga-disc are also joined into cases
of two structures, for swaps.
"""

import argparse
import zlib
from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import PIL.Image
from scipy import ndimage

from curate.fusion.engine import Engine
from curate.fusion.method import method_named
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics import dice
from curate.model import Annotation, Case, Image
from curate.screening.screen import protect, screen
from curate.votes.rules import Rules

PLANTED = ("copied", "edited copy", "mirrored", "shifted", "inverted", "swapped", "empty", "skipped_slices", "outlier")


def read_array(path):
    """Return a PNG or NIfTI file as (slice, row, column)."""
    if path.suffix == ".png":
        return np.asarray(PIL.Image.open(path))[None]
    values = np.asanyarray(nibabel.load(path).dataobj).T
    return np.ascontiguousarray(values if values.ndim == 3 else values[None])


def load_panel(folder):
    cases = []
    for case in sorted(path for path in folder.iterdir() if path.is_dir()):
        image = read_array(next(case.glob("image.*")))
        grid = Grid.plain(image.shape[:3])
        masks = {path.name.split(".")[0]: Mask.of(read_array(path) > 0.5) for path in sorted(case.glob("rater-*"))}
        annotations = tuple(Annotation(folder.name, rater, mask) for rater, mask in masks.items())
        cases.append(Case(case.name, grid, annotations, Image.of(image, grid)))
    return cases


def load_panels(root, only):
    """Return the cases of each panel by its name. `only` may name some panels, with commas between."""
    folders = [path for path in sorted(root.iterdir()) if path.is_dir()]
    panels = {path.name: load_panel(path) for path in folders if not only or path.name in only.split(",")}
    if {"riga-cup", "riga-disc"} <= panels.keys():
        pairs = zip(panels["riga-cup"], panels["riga-disc"])
        panels["riga-both"] = [replace(cup, annotations=cup.annotations + disc.annotations) for cup, disc in pairs]
    return panels


def with_raters(case, raters):
    return replace(case, annotations=tuple(one for one in case.annotations if one.rater in raters))


def raters_of(case):
    return sorted({one.rater for one in case.annotations})


def edited(voxels, random):
    """Return the mask after a light edit: a smoothing, a tenth of the outline erased, or a few dabs of a brush."""
    in_plane = ndimage.generate_binary_structure(2, 1)[None]
    outline = np.argwhere(voxels & ~ndimage.binary_erosion(voxels, in_plane))
    way = ("smooth", "erase", "brush")[random.integers(3)]
    if way == "smooth":
        return ndimage.median_filter(voxels, footprint=in_plane)
    result = voxels.copy()
    if way == "erase":
        result[tuple(random.permutation(outline)[: len(outline) // 10].T)] = False
        return result
    radius = max(1.5, len(outline) / 100)
    rows, columns = np.indices(voxels.shape[1:])
    for index, row, column in random.permutation(outline)[:3]:
        result[index][np.hypot(rows - row, columns - column) <= radius] = random.random() < 0.5
    return result


def damaged(kind, voxels, colleague, random):
    """Return a rater's mask with one kind of fault. A copy is taken from the `colleague`'s mask."""
    depth = ndimage.distance_transform_edt(voxels.any(axis=0)).max()
    match kind:
        case "copied":
            return colleague
        case "edited copy":
            return edited(colleague, random)
        case "inverted":
            return ~voxels
        case "empty":
            return np.zeros_like(voxels)
        case "mirrored":
            ways = [np.flip(voxels, axis) for axis in range(3) if voxels.shape[axis] > 1]
            if voxels.shape[1] == voxels.shape[2]:
                ways.append(voxels.transpose(0, 2, 1))
            return ways[random.integers(len(ways))]
        case "shifted":
            angle, length = random.uniform(0, 2 * np.pi), random.uniform(0.3, 3) * depth + 2
            return ndimage.shift(voxels, np.rint([0, length * np.sin(angle), length * np.cos(angle)]), order=0)
        case "skipped_slices":
            skipped = np.flatnonzero(voxels.any(axis=(1, 2)))[1:-1:2]
            return voxels & ~np.isin(np.arange(len(voxels)), skipped)[:, None, None]
        case "outlier":
            away = ndimage.distance_transform_edt(~voxels, (1e3, 1, 1))
            return away <= np.quantile(away, min(random.uniform(4, 8) * voxels.mean(), 0.95))


def plant(case, kind, random, threshold):
    """Return the case with four raters, of whom one has the fault; that rater; and whether the change is material."""
    faulty_rater, colleague, *rest = random.permutation(raters_of(case))[:4].tolist()
    case = with_raters(case, [faulty_rater, colleague, *rest])
    masks = {(one.structure, one.rater): one.mask for one in case.annotations}
    first, last = case.structures[0], case.structures[-1]
    before = masks[first, faulty_rater]
    if kind == "swapped":
        masks[first, faulty_rater], masks[last, faulty_rater] = masks[last, faulty_rater], before
    else:
        own, other = (masks[first, rater].dense(case.grid.box) for rater in (faulty_rater, colleague))
        masks[first, faulty_rater] = Mask.of(damaged(kind, own, other, random))
    after = masks[first, faulty_rater]
    if kind in ("copied", "edited copy", "skipped_slices"):
        material = after != before
    else:
        material = dice(after, before) < threshold
    # A mask that is pushed right out of the image is empty, and no longer shifted.
    if not after and kind != "empty":
        material = False
    annotations = tuple(replace(one, mask=masks[one.structure, one.rater]) for one in case.annotations)
    return replace(case, annotations=annotations), faulty_rater, material


def can_plant(kind, case):
    """Swaps are planted in cases of several structures, and the other faults in cases of one."""
    if len(case.structures) > 1:
        return kind == "swapped"
    if kind == "skipped_slices":
        return case.grid.shape[0] > 1
    return kind != "swapped"


def trials(cases, repeats, threshold):
    """Yield each kind of fault, with the results of planting it `repeats` times in each case."""
    for kind in PLANTED:
        if can_plant(kind, cases[0]):
            random = np.random.default_rng(zlib.crc32(kind.encode()))
            yield kind, [plant(case, kind, random, threshold) for case in cases * repeats]


def detection(cases, repeats, threshold):
    """Yield, for each kind, how many material faults were planted, and how many were found under the right kind."""
    for kind, planted in trials(cases, repeats, threshold):
        expected = "copied" if kind == "edited copy" else kind
        found = [
            (case.structures[0], faulty_rater, expected)
            in {(finding.structure, finding.rater, finding.kind) for finding in screen(case, Rules())}
            for case, faulty_rater, material in planted
            if material
        ]
        yield {"kind": kind, "found": sum(found), "planted": len(found)}


def false_alarms(cases):
    """Yield the counts of findings on untouched masks, over every choice of two, three, four and all raters."""
    everyone = raters_of(cases[0])
    for size in sorted({2, 3, min(4, len(everyone)), len(everyone)}):
        counts = Counter()
        for case in (with_raters(case, chosen) for case in cases for chosen in combinations(everyone, size)):
            findings = screen(case, Rules())
            counts.update(finding.kind for finding in findings)
            counts["annotations"] += len(case.annotations)
            counts["named"] += len({(finding.structure, finding.rater) for finding in findings})
            counts["left out"] += len(case.annotations) - len(protect(case, findings).annotations)
        yield {"raters": size, **counts}


def protection(cases, method, threshold):
    """Yield, for each case, the Dice points that the consensus with a faulty rater loses against that of the rest.

    Both are scored against the raters beyond the four or, if there are none, the faulty rater's untouched mask.
    """
    engine = Engine(method_named(method))

    def fused(cohort):
        cohort = [protect(case, screen(case, Rules())) for case in cohort]
        model = engine.method.fit([sample for case in cohort for sample in engine.sample(case, 1 / len(cohort))])
        return [[own.mask for own in engine.fuse(case, model).values()] for case in cohort]

    def dice_points(masks, others):
        return np.mean([100 if a == b else 100 * dice(a, b) for a, b in zip(masks, others)])

    untouched = {case.name: case for case in cases}
    for kind, planted in trials(cases, 1, threshold):
        planted = [(case, faulty_rater) for case, faulty_rater, material in planted if material]
        if not planted or len(raters_of(cases[0])) < 4:
            continue
        clean = fused([with_raters(case, set(raters_of(case)) - {faulty_rater}) for case, faulty_rater in planted])
        for (case, faulty_rater), with_fault, without_fault in zip(
            planted, fused([case for case, _ in planted]), clean
        ):
            whole = untouched[case.name]
            reference_raters = sorted(set(raters_of(whole)) - set(raters_of(case))) or [faulty_rater]
            references = [[one.mask for one in with_raters(whole, [rater]).annotations] for rater in reference_raters]
            loss = np.mean(
                [dice_points(without_fault, reference) - dice_points(with_fault, reference) for reference in references]
            )
            yield {"kind": kind, "loss": loss, "distance": 100 - dice_points(with_fault, without_fault)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("panels", type=Path)
    parser.add_argument("--only", help="names of panels, with commas between")
    parser.add_argument("--repeats", type=int, default=2, help="faults of each kind per case")
    parser.add_argument("--material", type=float, default=0.7, help="a mask has changed if its Dice falls below this")
    parser.add_argument("--method", help="measure this method's consensus with a faulty rater")
    arguments = parser.parse_args()
    panels = load_panels(arguments.panels, arguments.only)

    def measured(measure, *options):
        return pd.DataFrame({"panel": name, **row} for name in panels for row in measure(panels[name], *options))

    def totals(frame, rows, columns, values, how="sum"):
        return frame.pivot_table(values, rows, columns, how, margins=True, margins_name="all")

    if arguments.method:
        losses = measured(protection, arguments.method, arguments.material)
        show("Dice points lost against raters left out", totals(losses, "panel", "kind", "loss", "mean"))
        show(
            "Dice points from the consensus of the other three",
            totals(losses, "panel", "kind", "distance", "mean"),
        )
    else:
        found = measured(detection, arguments.repeats, arguments.material)
        hits, planted = (totals(found, "panel", "kind", name).fillna(0).astype(int) for name in ("found", "planted"))
        show("Faults found", hits.astype(str) + "/" + planted.astype(str))
        show("Findings on untouched masks", measured(false_alarms).set_index("panel").fillna(0).astype(int))


def show(title, frame):
    print(f"\n{title}\n{frame.round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
