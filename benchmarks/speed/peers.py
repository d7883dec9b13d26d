"""What users run today, as scripts that are timed as whole processes: `python peers.py JOB ARGUMENTS`."""

import json
import subprocess
import sys
from functools import partial
from itertools import combinations
from multiprocessing import get_context
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import SimpleITK as sitk


def staple(masks, multi_label):
    return sitk.MultiLabelSTAPLE(masks, 0) if multi_label else sitk.STAPLE(masks, 1.0) > 0.5


def box_around(masks, margin):
    """Return the index of the box around all that is drawn, or None if nothing is."""
    views = [sitk.GetArrayViewFromImage(mask) for mask in masks]
    slices = np.flatnonzero(np.any([view.any(axis=(1, 2)) for view in views], axis=0))
    if not len(slices):
        return None
    plane = np.any([view[slices[0] : slices[-1] + 1].any(axis=0) for view in views], axis=0)
    spans = (np.flatnonzero(plane.any(axis=0)), np.flatnonzero(plane.any(axis=1)), slices)
    return tuple(slice(max(int(span[0]) - margin, 0), int(span[-1]) + margin + 1) for span in spans)


def staple_cropped(masks, multi_label):
    """Run STAPLE on the box around the masks, and paste the result back."""
    box = box_around(masks, margin=5)
    whole = sitk.Image(masks[0].GetSize(), sitk.sitkUInt8)
    whole.CopyInformation(masks[0])
    whole[box] = staple([mask[box] for mask in masks], multi_label)
    return whole


def fuse_nifti(case, out, fuse, multi_label):
    masks = [sitk.ReadImage(path) for path in sorted(case.glob("rater-*.nii.gz"))]
    sitk.WriteImage(fuse(masks, multi_label), out / f"{case.name}.nii.gz", True)


def fuse_dicom(case, out, fuse, multi_label):
    series = read_series(case / "ct")
    masks = [sitk.GetImageFromArray(read_seg(path, series)) for path in sorted(case.glob("rater-*.dcm"))]
    write_seg(sitk.GetArrayFromImage(fuse(masks, multi_label)), series, out / f"{case.name}.dcm")


def read_series(folder):
    import pydicom

    headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in folder.iterdir()]
    return sorted(headers, key=lambda header: float(header.ImagePositionPatient[2]))


def read_seg(path, series):
    import highdicom

    return highdicom.seg.segread(path).get_pixels_by_source_instance(
        [header.SOPInstanceUID for header in series],
        combine_segments=True,
        skip_overlap_checks=True,
        assert_missing_frames_are_empty=True,
    )


def write_seg(labels, series, path):
    import highdicom as hd

    tissue = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
    segments = [hd.seg.SegmentDescription(n, str(n), tissue, tissue, "MANUAL") for n in range(1, labels.max() + 1)]
    seg = hd.seg.Segmentation(series, labels, "BINARY", segments, hd.UID(), 1, hd.UID(), 1, "peer", "peer", "1", "1")
    seg.save_as(path)


def cohort(data, out, region, kind):
    """Fuse every case in two processes. Like all arguments of this script, `region` and `kind` arrive as paths."""
    out.mkdir(exist_ok=True)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    cases = sorted(data.iterdir())
    task = fuse_dicom if (cases[0] / "ct").exists() else fuse_nifti
    fuse = staple_cropped if region.name == "cropped" else staple
    with get_context("fork").Pool(2) as pool:
        pool.map(partial(task, out=out, fuse=fuse, multi_label=kind.name == "labels"), cases, max(len(cases) // 16, 1))


def fuse_and_measure(files, out):
    """Fuse one structure on the box around its masks, and measure every two raters against each other."""
    masks = [sitk.ReadImage(path, sitk.sitkUInt8) for path in files]
    box = box_around(masks, margin=2)
    whole = sitk.Image(masks[0].GetSize(), sitk.sitkUInt8)
    whole.CopyInformation(masks[0])
    if box:
        cropped = [mask[box] for mask in masks]
        whole[box] = staple(cropped, multi_label=False)
        for pair in combinations([mask for mask in cropped if sitk.GetArrayViewFromImage(mask).any()], 2):
            sitk.LabelOverlapMeasuresImageFilter().Execute(*pair)
            sitk.HausdorffDistanceImageFilter().Execute(*pair)
    sitk.WriteImage(whole, out, True)


def study(listing):
    """Fuse and measure in two processes. The JSON file lists the raters' files under each file to write."""
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    with get_context("fork").Pool(2) as pool:
        pool.starmap(fuse_and_measure, [(files, out) for out, files in json.loads(listing.read_text()).items()], 1)


def seg_to_nifti(seg, out):
    import highdicom

    volume = highdicom.seg.segread(seg).get_volume(combine_segments=True, skip_overlap_checks=True)
    image = sitk.GetImageFromArray(volume.array)
    image.SetSpacing(volume.spacing[::-1])
    image.SetOrigin(volume.position)
    image.SetDirection(volume.direction[:, ::-1].ravel().tolist())
    sitk.WriteImage(image, out, True)


def nifti_to_seg(nifti, series, out):
    write_seg(sitk.GetArrayFromImage(sitk.ReadImage(nifti)), read_series(series), out)


def two_at_a_time(listing):
    """Run the commands in a JSON file."""
    with ThreadPool(2) as pool:
        pool.map(partial(subprocess.run, check=True, capture_output=True), json.loads(listing.read_text()), 1)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (cohort, study, seg_to_nifti, nifti_to_seg, two_at_a_time)}
    jobs[sys.argv[1]](*map(Path, sys.argv[2:]))
