"""The races between curate and its peers. Each yields a `Result` for every job that it times."""

import itertools
import json
import os
import re
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
import surface_distance
from zlib_ng import gzip_ng

import curate
from benchmarks.speed import inputs, peers
from benchmarks.speed.timing import CURATE, PATTERNS, Cost, time_call, time_commands
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics.overlap import dice_of_counts
from curate.metrics.pair import MaskPair, PreparedMask
from curate.text import counted

PEER = (sys.executable, peers.__file__)


class Result(NamedTuple):
    job: str
    peer: str | None
    goal: float | None
    """How many times as fast as the peer curate aims to be."""
    ours: Cost
    theirs: Cost | None
    agreement: str


class Goal(NamedTuple):
    method: str
    peer_region: str
    """Whether the peer fuses the "whole" volumes, or has them "cropped" first."""
    speedup: float | None


def agreement(ours, theirs, least):
    """Return the Dice of two label maps as text, over all their labels. A Dice below `least` stops the race."""
    shared = np.count_nonzero((ours == theirs) & (ours > 0))
    overlap = dice_of_counts(shared, np.count_nonzero(ours), np.count_nonzero(theirs))
    if not overlap >= least:
        raise AssertionError(f"The results should agree, but their Dice is {overlap:.4f}.")
    return f"Dice {overlap:.4f}"


def voxels(path, series=None):
    """Read a label map with the peers' libraries."""
    if path.suffix == ".dcm":
        return peers.read_seg(path, peers.read_series(series))
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def cohort(work, title, data, multi_label, goals):
    """Race `curate ingest` and `curate fuse` against the peer's script, on one cohort."""
    ours, series = work / "ours", data / "0" / "ct"
    is_dicom = series.exists()
    kind = "labels" if multi_label else "binary"
    peer_costs = {
        region: time_commands([*PEER, "cohort", data, work / region, region, kind], out=work / region)
        for region in dict.fromkeys(goal.peer_region for goal in goals)
    }
    patterns = ("--masks", "{case}/rater-{rater}.dcm") if is_dicom else PATTERNS
    for method, own_goals in itertools.groupby(goals, lambda goal: goal.method):
        ingest = [CURATE, "ingest", data, "-o", ours / "m.parquet", *patterns]
        cost = time_commands(ingest, [CURATE, "fuse", ours / "m.parquet", "-o", ours, "--method", method], out=ours)
        fused = voxels(curate.read_manifest(ours / "consensus.parquet").rows[0].mask.path, series)
        for _, region, speedup in own_goals:
            # Cropping changes STAPLE's prior, and with it how ties fall.
            least = 0.999 if (method, region) == ("staple", "whole") else 0.8
            check = agreement(fused, voxels(next((work / region).glob("0.*")), series), least)
            peer = "highdicom and SimpleITK" if is_dicom else "SimpleITK"
            if region == "cropped":
                peer += ", cropping first"
            yield Result(f"`ingest` + `fuse`, `{method}`, {title}", peer, speedup, cost, peer_costs[region], check)


REAL_COHORTS = {
    "head-neck": ("{rater}/{case}/segmentations/{structure}.nrrd", "", 3),
    "kits": (
        "{case}/instances/{structure}_annotation-{rater}.nii.gz",
        '[structures]\nkidney = "kidney*"\ntumor = "tumor*"\ncyst = "cyst*"',
        2,
    ),
}
"""The pattern of each folder's masks, the rest of its config file, and the goal."""


def real_cohorts():
    return REAL_COHORTS if "CURATE_TEST_DATA" in os.environ else {}


def real(work):
    """Race `curate run` against a script that fuses and measures, on the cohorts in `$CURATE_TEST_DATA/cohorts`."""
    ours, theirs, config = work / "ours", work / "theirs", work / "config.toml"
    for name, (pattern, more, goal) in real_cohorts().items():
        data = Path(os.environ["CURATE_TEST_DATA"], "cohorts", name)
        # The script takes each instance as a structure of its own, which spares it matching them.
        curate.ingest(data, work / f"{name}.parquet", masks=pattern, decide_anew=True)
        files = defaultdict(set)
        for row in curate.read_manifest(work / f"{name}.parquet").rows:
            stem = row.mask.path.name.partition("_annotation")[0].removesuffix(".nrrd")
            files[str(theirs / f"{row.case}-{stem}{''.join(row.mask.path.suffixes)}")].add(str(row.mask.path))
        (work / "files.json").write_text(json.dumps(files, default=sorted))
        config.write_text(f'masks = "{pattern}"\n{more}\n')
        costs = [
            (
                time_commands([CURATE, "run", data, "-o", ours, "--config", config], out=ours),
                time_commands([*PEER, "study", work / "files.json"], out=theirs),
            )
            for _ in range(3)
        ]
        cost, peer_cost = map(min, zip(*costs))
        yield Result(f"`run`, {name}", "SimpleITK, cropping first", goal, cost, peer_cost, "")


def goals_for(scene):
    default_speedup = 6 if scene == "lesion" else 4
    return [Goal("learned", "whole", default_speedup), Goal("staple", "whole", 8), Goal("staple", "cropped", 2)]


def nifti(work):
    for scene, structures in inputs.SCENES.items():
        data = inputs.nifti_cohort(work / scene, structures)
        yield from cohort(work, f"6 CTs, {scene}", data, len(structures) > 1, goals_for(scene))


def floor(work):
    """Time what no program in Python can avoid: importing the libraries, and decompressing the files."""
    for libraries in ("numpy, pyarrow.parquet, nibabel", "numpy, pyarrow.parquet, nibabel, numba, pandas"):
        cost = time_commands([sys.executable, "-c", f"import {libraries}"])
        yield Result(f"only `import {libraries}`", None, None, cost, None, "")
    for name, (pattern, _, _) in real_cohorts().items():
        files = sorted(Path(os.environ["CURATE_TEST_DATA"], "cohorts", name).glob(re.sub(r"{\w+}", "*", pattern)))
        cost, _ = time_call(lambda files=files: [_decompress(path) for path in files])
        yield Result(f"only decompressing the masks on one core, {name}", None, None, cost, None, "")
    for scene, structures in inputs.SCENES.items():
        files = sorted(inputs.nifti_cohort(work / scene, structures).rglob("*.gz"))
        cost, _ = time_call(lambda files=files: [_decompress(path) for path in files])
        yield Result(f"only decompressing 6 CTs and their masks on one core, {scene}", None, None, cost, None, "")


def _decompress(path):
    """Decompress a NIfTI file, or what follows the header of an NRRD file, and keep nothing."""
    with path.open("rb") as file:
        while path.suffix == ".nrrd" and file.readline().strip():
            pass
        with gzip_ng.open(file) as stream:
            while stream.read(2**18):
                pass


def dicom(work):
    for scene, structures in inputs.SCENES.items():
        data = inputs.dicom_cohort(work / f"{scene} dicom", inputs.nifti_cohort(work / scene, structures))
        yield from cohort(work, f"6 DICOM CTs, {scene}", data, len(structures) > 1, goals_for(scene))


def tiny(work):
    data = inputs.nifti_cohort(work / "tiny", [((6, 32, 32), (3, 10, 10))], 2000, (12, 64, 64), error=1.5)
    goals = [Goal("learned", "whole", 1.5), Goal("staple", "whole", 3)]
    yield from cohort(work, "2,000 tiny cases", data, False, goals)


def arrays(work):
    """Race fusion alone, on arrays that are already in memory."""
    for scene, structures in inputs.SCENES.items():
        _, masks = inputs.drawings(structures, inputs.SHAPE, 4, np.random.default_rng(0))
        images, multi_label = [sitk.GetImageFromArray(mask) for mask in masks], len(structures) > 1
        ours, fused = time_call(lambda masks=masks: curate.fuse_masks(masks, method="staple").mask)
        theirs, result = time_call(lambda images=images, multi_label=multi_label: peers.staple(images, multi_label))
        check = agreement(fused, sitk.GetArrayViewFromImage(result), 0.999)
        peer = "MultiLabelSTAPLE" if multi_label else "STAPLE"
        yield Result(f"`staple` on arrays, {scene}", peer, 20, ours, theirs, check)
        ours, fused = time_call(lambda masks=masks: curate.fuse_masks(masks, method="vote").mask)
        theirs, result = time_call(lambda images=images: sitk.LabelVoting(images, 255))
        decided = sitk.GetArrayViewFromImage(result) != 255
        check = agreement(fused * decided, sitk.GetArrayViewFromImage(result) * decided, 1)
        yield Result(f"`vote` on arrays, {scene}", "LabelVoting", 5, ours, theirs, f"{check} away from ties")


def fundus(work):
    image, masks = inputs.fundus(np.random.default_rng(0))
    ours, fused = time_call(lambda: curate.fuse_masks([*masks[:2], None], image, method="gcme").mask)
    images = [sitk.GetImageFromArray(mask) for mask in masks[:2]]
    theirs, result = time_call(lambda: peers.staple(images, False))
    check = agreement(fused, sitk.GetArrayViewFromImage(result), 0.9)
    yield Result("`gcme` on a 2896×1944 fundus, one rater of three missing", "STAPLE", 0.33, ours, theirs, check)


def distances(work):
    def with_curate(drawn):
        grid, prepare = Grid.plain(inputs.SHAPE, inputs.SPACING), cache(PreparedMask)
        pairs = [MaskPair(*two, grid, prepare=prepare) for two in itertools.combinations(map(Mask.of, drawn), 2)]
        return [(pair.overlap.dice, pair.distances.hausdorff_95) for pair in pairs]

    def with_peer(first, second):
        found = surface_distance.compute_surface_distances(first, second, inputs.SPACING)
        surface_distance.compute_average_surface_distance(found)
        surface_distance.compute_surface_dice_at_tolerance(found, 2)
        overlap = surface_distance.compute_dice_coefficient(first, second)
        return overlap, surface_distance.compute_robust_hausdorff(found, 95)

    for scene in ("lesion", "organ"):
        drawn = [
            mask > 0 for mask in inputs.drawings(inputs.SCENES[scene], inputs.SHAPE, 4, np.random.default_rng(0))[1]
        ]
        ours, found = time_call(lambda drawn=drawn: with_curate(drawn))
        theirs, expected = time_call(
            lambda drawn=drawn: [with_peer(*pair) for pair in itertools.combinations(drawn, 2)]
        )
        overlap, distance = np.abs(np.subtract(found, expected)).max(axis=0)
        if overlap > 1e-9 or distance > max(inputs.SPACING):
            raise AssertionError(f"Dice differs by {overlap}, and the distance by {distance} mm.")
        check = f"same Dice, 95% distance within {distance:.2f} mm"
        yield Result(f"Dice and surface distances of 6 pairs, {scene}", "surface-distance", 5, ours, theirs, check)


def conversion(work):
    """Race `curate convert` against the faster of highdicom and dcmqi, in both directions."""
    tools, out = Path(sys.executable).parent, work / "converted"
    for count, scene in ((1, inputs.SCENES["organ"]), (10, inputs.many_structures(10, inputs.SHAPE))):
        source = inputs.nifti_cohort(work / f"{count} segments", scene, 1, raters=1)
        case = inputs.dicom_cohort(work / f"{count} segments dicom", source) / "0"
        labels, seg, series = source / "0" / "rater-0.nii.gz", case / "rater-0.dcm", case / "ct"
        (work / "dcmqi.json").write_text(json.dumps(_dcmqi_description(count)))
        dcmqi = ["--inputImageList", labels, "--inputDICOMDirectory", series, "--inputMetadata", work / "dcmqi.json"]
        to_seg = {
            "highdicom": [*PEER, "nifti_to_seg", labels, series, out / "x.dcm"],
            "dcmqi": [tools / "itkimage2segimage", *dcmqi, "--outputDICOM", out / "x.dcm"],
            "curate": [CURATE, "convert", labels, out / "x.dcm", "--image", series],
        }
        dcmqi = ["--inputDICOM", seg, "--outputDirectory", out, "--outputType", "nifti", "--mergeSegments"]
        to_nifti = {
            "highdicom": [*PEER, "seg_to_nifti", seg, out / "x.nii.gz"],
            "dcmqi": [tools / "segimage2itkimage", *dcmqi],
            "curate": [CURATE, "convert", seg, out / "x.nii.gz"],
        }
        for title, commands, name in (("NIfTI to SEG", to_seg, "x.dcm"), ("SEG to NIfTI", to_nifti, "x.nii.gz")):
            costs = {tool: time_commands(command, out=out) for tool, command in commands.items()}
            ours, faster = costs.pop("curate"), min(costs, key=costs.get)
            if name == "x.dcm":
                result = voxels(out / name, series)
            else:
                placed = sitk.Resample(
                    sitk.ReadImage(out / name), sitk.ReadImage(labels), interpolator=sitk.sitkNearestNeighbor
                )
                result = sitk.GetArrayFromImage(placed)
            check = agreement(result, voxels(labels), 1)
            yield Result(f"{title}, {counted(count, 'segment')}", faster, 2, ours, costs[faster], check)


def export(work):
    """Race `curate export` of 50 SEGs to NIfTI, and of those back to SEG, against dcmqi on two processes."""
    tools, ours, theirs = Path(sys.executable).parent, work / "ours", work / "dcmqi"
    source = inputs.nifti_cohort(work / "50 masks", inputs.SCENES["5 labels"], 10, raters=5)
    data = inputs.dicom_cohort(work / "50 masks dicom", source)
    (work / "dcmqi.json").write_text(json.dumps(_dcmqi_description(5)))
    to_nifti, to_seg = [], []
    for seg in sorted(data.glob("*/rater-*.dcm")):
        name = f"{seg.parent.name}-{seg.stem}"
        written = ["--outputDirectory", theirs, "--prefix", name, "--outputType", "nifti", "--mergeSegments"]
        to_nifti.append([tools / "segimage2itkimage", "--inputDICOM", seg, *written])
        given = ["--inputImageList", theirs / f"{name}-1.nii.gz", "--inputDICOMDirectory", seg.parent / "ct"]
        written = ["--inputMetadata", work / "dcmqi.json", "--outputDICOM", theirs / f"{name}.dcm"]
        to_seg.append([tools / "itkimage2segimage", *given, *written])
    steps = []
    for name, commands in (("to NIfTI", to_nifti), ("to SEG", to_seg)):
        (work / f"{name}.json").write_text(json.dumps(commands, default=str))
        steps.append([*PEER, "two_at_a_time", work / f"{name}.json"])
    peer_cost = time_commands(*steps, out=theirs)
    cost = time_commands(
        [CURATE, "ingest", data, "-o", ours / "m.parquet", "--masks", "{case}/rater-{rater}.dcm"],
        [CURATE, "export", ours / "m.parquet", "-o", ours / "nifti", "--format", "nifti"],
        [CURATE, "export", ours / "nifti" / "exported.parquet", "-o", ours / "seg", "--format", "dicom-seg"],
        out=ours,
    )
    first, series = curate.read_manifest(ours / "seg" / "exported.parquet").rows[0], data / "0" / "ct"
    check = agreement(voxels(first.mask.path, series), voxels(source / "0" / "rater-0.nii.gz"), 1)
    yield Result("`ingest` + `export` of 50 SEGs to NIfTI and back", "dcmqi", 3, cost, peer_cost, check)


def _dcmqi_description(count):
    tissue = {"CodeValue": "85756007", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Tissue"}
    common = {
        "SegmentedPropertyCategoryCodeSequence": tissue,
        "SegmentedPropertyTypeCodeSequence": tissue,
        "SegmentAlgorithmType": "MANUAL",
    }
    segments = [common | {"labelID": label, "SegmentLabel": str(label)} for label in range(1, count + 1)]
    return {"SeriesNumber": "1", "InstanceNumber": "1", "SeriesDescription": "x", "segmentAttributes": [segments]}


def startup(work):
    ours, theirs = time_commands([CURATE, "--help"]), time_commands([sys.executable, "-c", "import numpy"])
    yield Result("`curate --help`", "`import numpy`", 1, ours, theirs, "")


RACES = {
    race.__name__: race
    for race in (real, nifti, floor, dicom, tiny, arrays, fundus, distances, conversion, export, startup)
}
