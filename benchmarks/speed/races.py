"""Each race yields rows: the job, the peer, the goal, both costs, and how well the results agree."""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import surface_distance
from isal import igzip
from zlib_ng import gzip_ng

import curate
from benchmarks.speed import inputs, peers
from benchmarks.speed.timing import CURATE, PATTERNS, call, processes
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics import dice
from curate.metrics.surface import pairwise_distances

PEER = (sys.executable, peers.__file__)


def agreement(ours, theirs, least):
    share = np.count_nonzero((ours == theirs) & (ours > 0)) * 2 / (np.count_nonzero(ours) + np.count_nonzero(theirs))
    if share < least:
        raise AssertionError(f"The results should agree, but their Dice is {share:.4f}.")
    return f"Dice {share:.4f}"


def voxels(path, series=None):
    if path.suffix == ".dcm":
        return peers.read_seg(path, peers.read_series(series))
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def cohort(work, title, data, several, goals):
    """`goals` holds (method, the peer's way, ratio)."""
    ours, theirs, series = work / "ours", {how: work / how for _, how, _ in goals}, data / "0" / "ct"
    kind = "labels" if several else "binary"
    peer = {how: processes([*PEER, "cohort", data, out, how, kind], out=out) for how, out in theirs.items()}
    patterns = ("--masks", "{case}/rater-{rater}.dcm") if series.exists() else PATTERNS
    for method, rows in itertools.groupby(goals, lambda goal: goal[0]):
        ingest = [CURATE, "ingest", data, "-o", ours / "m.parquet", *patterns]
        cost = processes(ingest, [CURATE, "fuse", ours / "m.parquet", "-o", ours, "--method", method], out=ours)
        fused = voxels(curate.read_manifest(ours / "consensus.parquet").rows[0].mask.path, series)
        for _, how, goal in rows:
            # Cropping changes STAPLE's prior, and with it how ties fall.
            least = 0.999 if (method, how) == ("staple", "whole") else 0.8
            check = agreement(fused, voxels(next(theirs[how].glob("0.*")), series), least)
            name = f"{'highdicom and ' * series.exists()}SimpleITK{', cropping first' * (how == 'cropped')}"
            yield f"`ingest` + `fuse`, `{method}`, {title}", name, goal, cost, peer[how], check


def nifti(work):
    for scene, structures in inputs.SCENES.items():
        data = inputs.nifti_cohort(work / scene, structures)
        goals = [("learned", "whole", 3 if scene == "lesion" else 2), ("staple", "whole", 8), ("staple", "cropped", 2)]
        yield from cohort(work, f"6 CTs, {scene}", data, len(structures) > 1, goals)


def floor(work):
    for scene, structures in inputs.SCENES.items():
        files = sorted(inputs.nifti_cohort(work / scene, structures).rglob("*.gz"))
        cost, _ = call(lambda files=files: [_decompress(path) for path in files])
        yield f"only decompressing 6 CTs and their masks on one core, {scene}", None, None, cost, None, ""


def _decompress(path):
    """With the faster library for its kind, keeping nothing."""
    with (igzip if path.name.startswith("image") else gzip_ng).open(path) as stream:
        while stream.read(2**18):
            pass


def dicom(work):
    for scene, structures in inputs.SCENES.items():
        data = inputs.dicom_cohort(work / f"{scene} dicom", inputs.nifti_cohort(work / scene, structures))
        goals = [("learned", "whole", 3 if scene == "lesion" else 2), ("staple", "whole", 8), ("staple", "cropped", 2)]
        yield from cohort(work, f"6 DICOM CTs, {scene}", data, len(structures) > 1, goals)


def tiny(work):
    data = inputs.nifti_cohort(work / "tiny", [((6, 32, 32), (3, 10, 10))], 2000, (12, 64, 64), error=1.5)
    yield from cohort(work, "2,000 tiny cases", data, False, [("learned", "whole", None), ("staple", "whole", None)])


def arrays(work):
    for scene, structures in inputs.SCENES.items():
        _, masks = inputs.drawings(structures, inputs.SHAPE, 4, np.random.default_rng(0))
        images, several = [sitk.GetImageFromArray(mask) for mask in masks], len(structures) > 1
        ours, fused = call(lambda masks=masks: curate.fuse_masks(masks, method="staple").mask)
        theirs, result = call(lambda images=images, several=several: peers.staple(images, several))
        check = agreement(fused, sitk.GetArrayViewFromImage(result), 0.999)
        yield f"`staple` on arrays, {scene}", "MultiLabelSTAPLE" if several else "STAPLE", 20, ours, theirs, check
        ours, fused = call(lambda masks=masks: curate.fuse_masks(masks, method="vote").mask)
        theirs, result = call(lambda images=images: sitk.LabelVoting(images, 255))
        decided = sitk.GetArrayViewFromImage(result) != 255
        check = agreement(fused * decided, sitk.GetArrayViewFromImage(result) * decided, 1)
        yield f"`vote` on arrays, {scene}", "LabelVoting", 5, ours, theirs, f"{check} away from ties"


def fundus(work):
    image, masks = inputs.fundus(np.random.default_rng(0))
    ours, fused = call(lambda: curate.fuse_masks([*masks[:2], None], image, method="gcme").mask)
    images = [sitk.GetImageFromArray(mask) for mask in masks[:2]]
    theirs, result = call(lambda: peers.staple(images, False))
    check = agreement(fused, sitk.GetArrayViewFromImage(result), 0.9)
    yield "`gcme` on a 2896×1944 fundus, one rater of three missing", "STAPLE", 0.33, ours, theirs, check


def distances(work):
    def with_curate(drawn):
        masks = [Mask.of(mask) for mask in drawn]
        found = pairwise_distances(masks, Grid.plain(inputs.SHAPE, inputs.SPACING))
        return [(dice(masks[a], masks[b]), pair.hausdorff_95) for a, b, pair in found]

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
        ours, found = call(lambda drawn=drawn: with_curate(drawn))
        theirs, expected = call(lambda drawn=drawn: [with_peer(*pair) for pair in itertools.combinations(drawn, 2)])
        overlap, distance = np.abs(np.subtract(found, expected)).max(axis=0)
        if overlap > 1e-9 or distance > max(inputs.SPACING):
            raise AssertionError(f"Dice differs by {overlap}, and the distance by {distance} mm.")
        check = f"same Dice, 95% distance within {distance:.2f} mm"
        yield f"Dice and surface distances of 6 pairs, {scene}", "surface-distance", 5, ours, theirs, check


def conversion(work):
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
            costs = {tool: processes(command, out=out) for tool, command in commands.items()}
            ours, faster = costs.pop("curate"), min(costs, key=costs.get)
            if name == "x.dcm":
                result = voxels(out / name, series)
            else:
                placed = sitk.Resample(sitk.ReadImage(out / name), sitk.ReadImage(labels), interpolator=1)
                result = sitk.GetArrayFromImage(placed)
            yield (
                f"{title}, {count} segment{'s' * (count > 1)}",
                faster,
                2,
                ours,
                costs[faster],
                agreement(result, voxels(labels), 1),
            )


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
    ours, theirs = processes([CURATE, "--help"]), processes([sys.executable, "-c", "import numpy"])
    yield "`curate --help`", "`import numpy`", 1, ours, theirs, ""


RACES = {race.__name__: race for race in (nifti, floor, dicom, tiny, arrays, fundus, distances, conversion, startup)}
