"""Damaged files are refused by name, quietly and in little memory."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pydicom
import pytest
from pydicom import uid

from curate.errors import CurateError, InputError
from curate.formats import Source, read_image, read_segmentation
from curate_adapters.dicom import parsing
from tests.dicom.builders import (
    Scan,
    arrays,
    blob,
    discovered,
    edit,
    framed_seg,
    frames_on,
    highdicom_seg,
    save,
    structure_set,
)

pytestmark = pytest.mark.filterwarnings("error")


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def open_ended(made):
    """Sequences that end at a delimiter, as dcmqi writes them."""
    for element in made.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = True


@pytest.fixture(params=["seg", "open-ended seg", "rtstruct", "open-ended rtstruct", "image"])
def victim(request, tmp_path):
    """A file, and a function that reads it."""
    scan = Scan(tmp_path, (2, 7, 9))
    if request.param == "image":
        return scan.files[0], lambda: (image := read_image(scan.source)).read(image.grid.box)
    if request.param.endswith("seg"):
        source = highdicom_seg(tmp_path / "seg", scan.datasets, [blob((2, 7, 9))])
    else:
        source = structure_set(tmp_path / "rs", scan, {"GTV": [(n, [(1, 1), (1, 4), (4, 4)]) for n in (0, 1)]})
    if request.param.startswith("open"):
        edit(source.path, open_ended)
    return source.path, lambda: arrays(source, scan.source)


def test_a_cut_file_is_refused_unless_all_its_voxels_are_there(victim):
    path, read = victim
    content, whole = path.read_bytes(), read()
    for length in [*range(0, len(content), len(content) // 60), len(content) - 2]:
        path.write_bytes(content[:length])
        try:
            assert np.array_equal(read(), whole), length
        except InputError as error:
            assert str(error).startswith(str(path))


def test_random_damage_gives_a_result_or_a_refusal(victim):
    path, read = victim
    content, random, refused = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for _ in range(40):
        damaged = content.copy()
        damaged[random.integers(0, len(content), 4)] = random.integers(0, 256, 4)
        damaged.tofile(path)
        try:
            read()
        except CurateError:
            refused += 1
        discovered(path.parent)
    assert refused


def test_a_download_that_ends_in_zeros_is_refused_at_once(victim):
    path, read = victim
    content = path.read_bytes()
    with path.open("wb") as stream:
        stream.write(content[: len(content) // 2])
        stream.truncate(2**29)
    with little_memory(), pytest.raises(InputError):
        read()


@pytest.mark.parametrize(
    ("claim", "cause"),
    [
        ({"Rows": 65535, "Columns": 65535}, "limits"),
        ({"Rows": 30000, "Columns": 30000}, "limit"),
        ({"Rows": 9000, "Columns": 9000}, "fewer pixels"),
        ({"NumberOfFrames": 2_000_000_000}, "limits"),
        ({"NumberOfFrames": 50}, "describes 5|fewer pixels"),
        ({"Rows": 0}, "limits"),
    ],
)
def test_an_absurd_size_is_refused_before_it_is_allocated(tmp_path, scan, claim, cause):
    source = framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, blob()))
    for read, broken in ((read_segmentation, source), (read_image, Source("dicom", (scan.files[0],)))):
        edit(broken.path, lambda made: made.update(claim))
        with little_memory(), pytest.raises(InputError, match=cause):
            read(broken)


def test_an_absurd_length_reserves_no_memory(tmp_path, scan):
    source = framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, blob()))
    before, start, after = source.path.read_bytes().partition(b"\x00\x52\x30\x92SQ\0\0")
    source.path.write_bytes(before + start + b"\0\0\0\xf0" + after[4:])
    with little_memory(), pytest.raises(InputError, match="cut off"):
        read_segmentation(source)


def test_frames_kilometres_apart_make_no_volume(tmp_path, scan):
    frames = frames_on(scan, blob())[:2] + frames_on(scan, blob(), (0, 0, 5e6))[:1]
    with little_memory(), pytest.raises(InputError, match="limits"):
        read_segmentation(framed_seg(tmp_path / "seg", (7, 9), frames))


def test_a_file_that_inflates_past_the_limit_is_refused(tmp_path, scan, monkeypatch):
    monkeypatch.setattr(parsing, "MAX_INFLATED", 10**6)
    made = pydicom.dcmread(scan.files[0])
    made.file_meta.TransferSyntaxUID, made.PixelData = uid.DeflatedExplicitVRLittleEndian, bytes(2 * 10**6)
    with pytest.raises(InputError, match="inflates"):
        read_image(Source("dicom", (save(made, tmp_path / "deflated"),)))


def test_a_file_of_the_wrong_kind_is_named_for_what_it_is(tmp_path, scan):
    seg = framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, blob()))
    with pytest.raises(InputError, match="holds an image, not a SEG"):
        read_segmentation(Source("dicom-seg", (scan.files[0],)))
    with pytest.raises(InputError, match="holds a SEG, not an RTSTRUCT"):
        read_segmentation(Source("rtstruct", seg.files), scan.source)
    with pytest.raises(InputError, match="holds a SEG, not an image"):
        read_image(Source("dicom", seg.files))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda made: made.SegmentSequence[1].update({"SegmentNumber": 1}), "two of its segments"),
        (lambda made: made.SegmentSequence[0].update({"SegmentNumber": 7}), "belongs to no segment"),
        (lambda made: made.update({"DimensionOrganizationType": "TILED_FULL"}), "slide"),
    ],
)
def test_a_seg_that_cannot_be_trusted_is_refused(tmp_path, scan, change, cause):
    source = framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, blob()), segments=2)
    edit(source.path, change)
    with pytest.raises(InputError, match=cause):
        read_segmentation(source)
