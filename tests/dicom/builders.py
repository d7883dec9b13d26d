"""DICOM files made with pydicom and highdicom alone, and the other programs that judge what curate writes."""

# ruff: noqa: C408

import itertools
import subprocess
import sysconfig
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.sr.coding import Code
from scipy.spatial.transform import Rotation

from curate.formats import Segment, Segmentation, Source, read_segmentation
from curate.mask import Mask
from curate.model import Structure
from curate.tasks import in_turn
from curate_adapters.dicom.series import discover

AXIAL = np.array([1.0, 0, 0, 0, 1, 0])
OBLIQUE = Rotation.from_euler("xyz", [20, -15, 35], degrees=True).as_matrix().T[:2].ravel()
ORIENTATIONS = list(itertools.product(itertools.permutations(range(3)), itertools.product([False, True], repeat=3)))


def dataset(**elements):
    result = Dataset()
    result.update(elements)
    return result


def decimals(values):
    return [f"{value:.9g}" for value in np.ravel(values)]


def save(made, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not hasattr(made, "file_meta"):
        made.file_meta = pydicom.dataset.FileMetaDataset(dataset(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
    made.save_as(path, enforce_file_format=True, **options)
    return path


def edit(path, change):
    made = pydicom.dcmread(path)
    change(made)
    made.save_as(path)


def blob(shape=(5, 7, 9), seed=0, share=0.3):
    return np.random.default_rng(seed).random(shape) < share


class Scan:
    """A CT series, and where its voxels lie by the formula of PS3.3 C.7.6.2.1.1."""

    def __init__(self, folder, shape=(5, 7, 9), orientation=AXIAL, depths=None, tilt=0, name="scan", **elements):
        self.shape, self.orientation, self.spacing = shape, orientation, (0.8, 0.5)
        self.down, self.across = orientation[3:] * 0.8, orientation[:3] * 0.5
        along = np.cross(orientation[:3], orientation[3:]) + tilt * orientation[3:]
        self.positions = np.array([-11.5, 20.25, 3]) + np.outer(
            2.5 * np.arange(shape[0]) if depths is None else depths, along
        )
        self.pixels = np.random.default_rng(0).integers(0, 4000, shape, np.uint16)
        common = {
            **dict.fromkeys(["PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyTime"], ""),
            **dict(PatientName="Hidden^Name", PatientID="HIDDEN-ID", StudyDate="20200102", ReferringPhysicianName=""),
            **dict(SOPClassUID=uid.CTImageStorage, Modality="CT", StudyInstanceUID=uid_for("study")),
            **dict(SeriesInstanceUID=uid_for(name), FrameOfReferenceUID=uid_for("space"), SliceThickness=4),
            **dict(ImageOrientationPatient=decimals(orientation), PixelSpacing=list(self.spacing)),
            **dict(Rows=shape[1], Columns=shape[2], SamplesPerPixel=1, PhotometricInterpretation="MONOCHROME2"),
            **dict(BitsAllocated=16, BitsStored=12, HighBit=11, PixelRepresentation=0),
        }
        self.datasets = []
        for index, pixels in enumerate(self.pixels):
            own = dict(SOPInstanceUID=uid_for(name, index), InstanceNumber=index + 1, PixelData=pixels.tobytes())
            merged = common | own | {"ImagePositionPatient": decimals(self.positions[index])} | elements
            self.datasets.append(dataset(**{key: value for key, value in merged.items() if value is not None}))
        # Neither the names nor the order of the files give the slices' order.
        numbers = np.random.default_rng(1).permutation(shape[0])
        self.files = [save(made, folder / f"{name}{number}") for made, number in zip(self.datasets, numbers)]
        self.source = Source("dicom", tuple(sorted(self.files)))

    def world(self, voxels):
        slices, rows, columns = np.nonzero(voxels)
        return self.positions[slices] + np.outer(rows, self.down) + np.outer(columns, self.across)


def uid_for(*words):
    return uid.generate_uid(entropy_srcs=list(map(str, words)))


def picture(folder, name="picture", shape=(1, 7, 9), **elements):
    """An image without geometry."""
    absent = ("ImagePositionPatient", "ImageOrientationPatient", "FrameOfReferenceUID", "SliceThickness")
    kind = dict(SOPClassUID=uid.ComputedRadiographyImageStorage, Modality="CR", PatientOrientation=["L", "F"])
    return Scan(folder, shape, name=name, **dict.fromkeys(absent) | kind | elements)


def enhanced(path, scan, order):
    """One file whose frames are these slices of a scan. Frame `n` holds its slice's pixels plus `n`."""
    made = pydicom.dcmread(scan.files[0])
    measures = dataset(PixelSpacing=made.PixelSpacing, SliceThickness=made.SliceThickness)
    planes = dataset(ImageOrientationPatient=made.ImageOrientationPatient)
    del made.PixelSpacing, made.SliceThickness, made.ImageOrientationPatient, made.ImagePositionPatient
    made.SOPClassUID, made.SOPInstanceUID, made.NumberOfFrames = (
        uid.EnhancedCTImageStorage,
        uid_for(path.name),
        len(order),
    )
    made.SharedFunctionalGroupsSequence = [dataset(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[planes])]
    made.PerFrameFunctionalGroupsSequence = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=decimals(scan.positions[index]))],
            PixelValueTransformationSequence=[dataset(RescaleSlope=1, RescaleIntercept=frame)],
        )
        for frame, index in enumerate(order)
    ]
    made.PixelData = scan.pixels[list(order)].tobytes()
    return Source("dicom", (save(made, path),))


def highdicom_seg(path, sources, masks, kind="BINARY", labels=None, creator="rater^a", **options):
    """`masks` are arrays with a slice for each source."""
    descriptions = [
        hd.seg.SegmentDescription(
            number, label, Code("49755003", "SCT", "Abnormal"), Code("108369006", "SCT", "Neoplasm"), "MANUAL"
        )
        for number, label in enumerate(labels or [f"part {index}" for index in range(len(masks))], 1)
    ]
    identity = (uid_for(path, "series"), 1, uid_for(path), 1, "maker", "model", "1", "1")
    made = hd.seg.Segmentation(
        sources, np.stack(masks, axis=-1), kind, descriptions, *identity, content_creator_name=creator, **options
    )
    return Source("dicom-seg", (save(made, path),))


def framed_seg(path, shape, frames, segments=1, space="space", **measures):
    """A binary SEG of any frames: (segment, pixels, position, step down, step across, referenced UID and frame)."""
    groups = []
    for number, _, position, down, across, *source in frames:
        spacing = np.linalg.norm([down, across], axis=1)
        orientation = decimals([across / spacing[1], down / spacing[0]])
        group = dataset(
            SegmentIdentificationSequence=[dataset(ReferencedSegmentNumber=number)],
            PlanePositionSequence=[dataset(ImagePositionPatient=decimals(position))],
            PlaneOrientationSequence=[dataset(ImageOrientationPatient=orientation)],
            PixelMeasuresSequence=[dataset(PixelSpacing=decimals(spacing), **measures)],
        )
        if source:
            link = dataset(**dict(zip(["ReferencedSOPInstanceUID", "ReferencedFrameNumber"], source)))
            group.DerivationImageSequence = [dataset(SourceImageSequence=[link])]
        groups.append(group)
    made = dataset(
        **dict(SOPClassUID=uid.SegmentationStorage, SOPInstanceUID=uid_for(path), Modality="SEG"),
        **dict(FrameOfReferenceUID=uid_for(space), SegmentationType="BINARY", NumberOfFrames=len(frames)),
        **dict(Rows=shape[0], Columns=shape[1], BitsAllocated=1, PerFrameFunctionalGroupsSequence=groups),
        SegmentSequence=[dataset(SegmentNumber=number + 1, SegmentLabel="part") for number in range(segments)],
        PixelData=np.packbits([frame[1] for frame in frames], bitorder="little").tobytes(),
    )
    return Source("dicom-seg", (save(made, path),))


def frames_on(scan, voxels, offset=0):
    return [(1, pixels, position + offset, scan.down, scan.across) for pixels, position in zip(voxels, scan.positions)]


def structure_set(path, scan, regions, space="space", interpreter="", types=None):
    """`regions` gives each name its contours: a slice, (row, column) points and, if not closed, a geometric type."""

    def contour(index, points, kind="CLOSED_PLANAR"):
        origin = scan.positions[0] + index * (scan.positions[1] - scan.positions[0])
        world = origin + np.array(points, float) @ [scan.down, scan.across]
        gone = dataset(ReferencedSOPClassUID=uid.CTImageStorage, ReferencedSOPInstanceUID=uid_for("gone", index))
        return dataset(ContourGeometricType=kind, ContourData=decimals(world), ContourImageSequence=[gone])

    made = dataset(SOPClassUID=uid.RTStructureSetStorage, SOPInstanceUID=uid_for(path), Modality="RTSTRUCT")
    made.StructureSetROISequence, made.ROIContourSequence, made.RTROIObservationsSequence = [], [], []
    for key, (name, contours) in enumerate(regions.items(), 3):
        made.StructureSetROISequence.append(
            dataset(ROINumber=key, ROIName=name, ReferencedFrameOfReferenceUID=uid_for(space))
        )
        drawn = [contour(*parts) for parts in contours]
        made.ROIContourSequence.insert(
            0, dataset(ReferencedROINumber=key, ROIDisplayColor=[255, 128, key], ContourSequence=drawn)
        )
        made.RTROIObservationsSequence.append(
            dataset(ReferencedROINumber=key, ROIInterpreter=interpreter, RTROIInterpretedType=(types or {}).get(name))
        )
    return Source("rtstruct", (save(made, path),))


def arrays(source, image=None):
    found = read_segmentation(source, image)
    return np.array([part.mask.dense(found.grid.box) for part in found.segments])


def same_points(first, second):
    distances = np.linalg.norm(first[:, None] - second, axis=2)
    return len(first) == len(second) and max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 1e-3


def segmentation_of(grid, *masks, creator="a"):
    parts = (Segment(Structure(f"part {index}"), Mask.of(mask)) for index, mask in enumerate(masks))
    return Segmentation(grid, tuple(parts), creator)


def series_at(path):
    return Source("dicom", tuple(sorted(path.iterdir())) if path.is_dir() else (path,))


def discovered(root):
    return discover(root, sorted(path for path in root.rglob("*") if path.is_file()), in_turn)


def world_points(mask, grid):
    return grid.to_world(np.argwhere(mask.dense()) + mask.box.start)


def tool(package, name, *arguments):
    """Run a packaged program directly, which spares its Python launcher."""
    (program,) = (Path(sysconfig.get_path("platlib")) / package).rglob(name)
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, errors="replace")


def errors_in(path):
    report = tool("dicom3tools", "dciodvfy", path).stderr
    assert report, "dciodvfy names at least the kind of object"
    return [line for line in report.splitlines() if line.startswith(("Error", "Abort"))]
