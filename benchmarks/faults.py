"""Plants faults in real panels, and measures what the audit finds, what it wrongly raises and what fusion loses.

    python benchmarks/faults.py PANELS [--only lidc,cfos] [--method learned]
    python benchmarks/faults.py --coverage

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

from curate.auditing.screening import protect, screen
from curate.fusion.engine import Engine
from curate.fusion.method import method_named
from curate.fusion.rules import Rules
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics import dice
from curate.model import Annotation, Case, Image

MATERIAL = 0.7
"""A moved mask has changed materially if its Dice with the original is below this."""
PLANTED = ("copied", "edited copy", "mirrored", "shifted", "inverted", "swapped", "empty", "skipped_slices", "outlier")


def pixels(path):
    if path.suffix == ".png":
        return np.asarray(PIL.Image.open(path))[None]
    values = np.asanyarray(nibabel.load(path).dataobj).T
    return np.ascontiguousarray(values if values.ndim == 3 else values[None])


def load(folder):
    cases = []
    for case in sorted(path for path in folder.iterdir() if path.is_dir()):
        image = pixels(next(case.glob("image.*")))
        grid = Grid.plain(image.shape[:3])
        masks = {path.name.split(".")[0]: Mask.of(pixels(path) > 0.5) for path in sorted(case.glob("rater-*"))}
        annotations = tuple(Annotation(folder.name, rater, mask) for rater, mask in masks.items())
        cases.append(Case(case.name, grid, annotations, Image.of(image, grid)))
    return cases


def with_raters(case, raters):
    return replace(case, annotations=tuple(one for one in case.annotations if one.rater in raters))


def raters_of(case):
    return sorted({one.rater for one in case.annotations})


def edited(voxels, random):
    """A light edit: a few dabs of a brush on the outline, a smoothing, or a tenth of the outline's voxels erased."""
    in_plane = ndimage.generate_binary_structure(2, 1)[None]
    outline, way = np.argwhere(voxels & ~ndimage.binary_erosion(voxels, in_plane)), random.integers(3)
    if way == 0:
        return ndimage.median_filter(voxels, footprint=in_plane)
    result = voxels.copy()
    if way == 1:
        result[tuple(random.permutation(outline)[: len(outline) // 10].T)] = False
        return result
    radius, (rows, columns) = max(1.5, len(outline) / 100), np.indices(voxels.shape[1:])
    for index, row, column in random.permutation(outline)[:3]:
        result[index][np.hypot(rows - row, columns - column) <= radius] = random.random() < 0.5
    return result


def damaged(kind, voxels, colleague, random):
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
            ways += [voxels.transpose(0, 2, 1)] * (voxels.shape[1] == voxels.shape[2])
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


def plant(case, kind, random):
    """Four of the case's raters, one with the fault; that rater; and whether the change is material."""
    culprit, colleague, *rest = random.permutation(raters_of(case))[:4].tolist()
    case = with_raters(case, [culprit, colleague, *rest])
    masks = {(one.structure, one.rater): one.mask for one in case.annotations}
    first, last = case.structures[0], case.structures[-1]
    before = masks[first, culprit]
    if kind == "swapped":
        masks[first, culprit], masks[last, culprit] = masks[last, culprit], before
    else:
        own, other = (masks[first, rater].dense(case.grid.box) for rater in (culprit, colleague))
        masks[first, culprit] = Mask.of(damaged(kind, own, other, random))
    after = masks[first, culprit]
    material = after != before if "cop" in kind or kind == "skipped_slices" else dice(after, before) < MATERIAL
    annotations = tuple(replace(one, mask=masks[one.structure, one.rater]) for one in case.annotations)
    return replace(case, annotations=annotations), culprit, material


def trials(cases, repeats):
    for kind in PLANTED:
        if (kind == "swapped") == (len(cases[0].structures) > 1) and (
            kind != "skipped_slices" or cases[0].grid.shape[0] > 1
        ):
            random = np.random.default_rng(zlib.crc32(kind.encode()))
            yield kind, [plant(case, kind, random) for case in cases * repeats]


def detection(cases, repeats):
    """Found under the right kind, of the material faults."""
    for kind, planted in trials(cases, repeats):
        expected = "copied" if kind == "edited copy" else kind
        found = [
            any(
                f.rater == culprit and f.kind == expected and f.structure == case.structures[0]
                for f in screen(case, Rules())
            )
            for case, culprit, material in planted
            if material
        ]
        yield {"kind": kind, "found": sum(found), "planted": len(found)}


def false_alarms(cases):
    """On untouched masks, for every choice of two, three, four and all raters."""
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


def protection(cases, method):
    """In Dice points, how far the consensus with a faulty rater lies from that of the other three."""
    engine = Engine(method_named(method))

    def fused(cohort):
        model = engine.method.fit([sample for case in cohort for sample in engine.sample(case, 1 / len(cohort))])
        return [[own.mask for own in engine.fuse(case, model).values()] for case in cohort]

    def protected(cohort):
        return fused([protect(case, screen(case, Rules())) for case in cohort])

    for kind, planted in trials(cases, 1):
        faulty = [case for case, _, _ in planted]
        clean = protected([with_raters(case, set(raters_of(case)) - {culprit}) for case, culprit, _ in planted])
        material = [material for _, _, material in planted]
        row = {"kind": kind, "planted": sum(material)}
        for name, results in ("protected", protected(faulty)), ("unprotected", fused(faulty)):
            losses = [
                np.mean([100 - 100 * (a == b or dice(a, b)) for a, b in zip(*pair)]) for pair in zip(results, clean)
            ]
            row[name] = np.sum(losses, where=material) / max(sum(material), 1)
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("panels", type=Path, nargs="?")
    parser.add_argument("--only", help="names of panels, with commas between")
    parser.add_argument("--repeats", type=int, default=2, help="faults of each kind per case")
    parser.add_argument("--method", help="also measure this method's consensus with and without protection")
    parser.add_argument("--coverage", action="store_true", help="measure the intervals' coverage by simulation")
    arguments = parser.parse_args()
    if arguments.coverage:
        show("Coverage of the 95% intervals", pd.DataFrame(coverage()))
    if not arguments.panels:
        return
    folders = [path for path in sorted(arguments.panels.iterdir()) if path.is_dir()]
    panels = {path.name: load(path) for path in folders if not arguments.only or path.name in arguments.only.split(",")}
    if {"riga-cup", "riga-disc"} <= panels.keys():
        pairs = zip(panels["riga-cup"], panels["riga-disc"])
        panels["riga-both"] = [replace(cup, annotations=cup.annotations + disc.annotations) for cup, disc in pairs]

    def measured(measure, *options):
        return pd.DataFrame({"panel": name, **row} for name in panels for row in measure(panels[name], *options))

    found = measured(detection, arguments.repeats)
    totals = [found.groupby(key, as_index=False).sum(numeric_only=True) for key in ("kind", "panel")]
    found = pd.concat([found, *totals, found.sum(numeric_only=True).to_frame().T]).fillna("all")
    found["text"] = found.found.astype(str) + "/" + found.planted.astype(str)
    show("Faults found", found.pivot(index="panel", columns="kind", values="text").fillna("").reset_index())
    show("Findings on untouched masks", measured(false_alarms).convert_dtypes().fillna(0))
    if arguments.method:
        show("Dice points from the consensus of the others", measured(protection, arguments.method))


def show(title, frame):
    print(f"\n{title}\n{frame.round(3).to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
