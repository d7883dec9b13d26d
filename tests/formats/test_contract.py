"""What every registered format must do."""

from dataclasses import replace

import numpy as np
import pytest

from curate.errors import CurateError, ExportError, InputError
from curate.formats import (
    Segment,
    Segmentation,
    Source,
    format_named,
    formats,
    read_image,
    read_segmentation,
    stored_files,
)
from curate.grid import Box, Grid
from curate.mask import Mask, Patch
from curate.model import Code, Image, Structure
from tests.formats.builders import disc, oblique, random_labels, read_back, series, uneven, write

FUNCTIONS = {"read", "write", "read_image", "write_image", "discover", "settle", "has_channels"}
NEED_SERIES = {"dicom-seg", "rtstruct"}
ORGAN = Code("123037004", "SCT", "Anatomical Structure")
CUP = Structure("Cup é 杯", 3, (255, 0, 0), Code("64033007", "SCT", "Kidney"), ORGAN, Code("7771000", "SCT", "Left"))
LIVER = Structure("liver", 7, (0, 255, 0), Code("10200004", "SCT", "Liver"), ORGAN)


def able(*needs, but=()):
    names = [name for name, found in sorted(formats().items()) if set(needs) <= found.can and name not in but]
    return pytest.mark.parametrize("name", names)


class Bench:
    """Writes a format's sample content, with whatever else that format needs."""

    def __init__(self, name, folder, grid=None):
        self.name, self.folder = name, folder
        self.grid = grid or (Grid.plain((1, 40, 50)) if name == "drishti" else oblique())
        self.image = series(self.grid, folder) if name in NEED_SERIES else None
        self.labels = disc()[None].astype(int) if name == "drishti" else random_labels(self.grid.shape)
        self.first, self.second = Mask.of(self.labels == 1), Mask.of(self.labels == 2)

    def write(self, *segments, into="out", like=None, **details):
        content = Segmentation(self.grid, segments or (Segment(CUP, self.first),), **details)
        (self.folder / into / "case").mkdir(parents=True)
        return write(self.name, content, self.folder / into / "case" / "v1.2", like, self.image)

    def back(self, written):
        return read_back(written, self.grid, self.image)

    def files(self, into="out"):
        root = self.folder / into
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def bench(name, tmp_path):
    return Bench(name, tmp_path)


@able()
def test_the_adapter_has_what_its_format_promises(name):
    found = format_named(name)
    assert found.name == name
    assert all(callable(getattr(found.adapter, function)) for function in found.can & FUNCTIONS)


@able("write")
def test_a_mask_and_all_that_is_known_of_it_survive(bench):
    written = bench.write(creator="rater-1")
    found, [segment] = bench.back(written)
    assert (written.source.format, written.keys, found.creator) == (bench.name, ("1",), "rater-1")
    assert segment.mask == bench.first
    assert replace(segment.structure, label=CUP.label) == CUP


@able("write", but=["drishti"])
def test_segments_keep_their_order_even_if_empty_or_named_alike(bench):
    segments = Segment(LIVER, bench.second), Segment(CUP, Mask()), Segment(LIVER, bench.first)
    _, back = bench.back(bench.write(*segments))
    assert [(one.structure.name, one.mask) for one in back] == [(one.structure.name, one.mask) for one in segments]


@able("write")
@pytest.mark.parametrize("value", [False, True])
def test_empty_and_full_masks_survive(bench, value):
    mask = Mask.of(np.full(bench.grid.shape, value))
    assert bench.back(bench.write(Segment(CUP, mask)))[1][0].mask == mask


@able("write")
def test_output_is_the_same_bytes_every_time_and_lends_its_conventions(bench):
    first = bench.write()
    bench.write(into="again")
    assert bench.files() == bench.files("again")
    assert bench.back(bench.write(into="alike", like=first.source))[1][0].mask == bench.first


@able("write", but=["drishti"])
def test_dots_in_the_stem_are_kept(bench):
    assert bench.write().source.path.name.startswith("v1.2")


@able("write", but=["drishti"])
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_a_stem_that_has_a_suffix_of_the_format_is_the_name(name, tmp_path, case):
    bench = Bench(name, tmp_path, oblique((1, 7, 9)))
    for number, suffix in enumerate(format_named(name).suffixes):
        path = tmp_path / str(number) / f"Müller 1{case(suffix)}"
        path.parent.mkdir()
        written = write(name, Segmentation(bench.grid, (Segment(CUP, bench.first),)), path, image=bench.image)
        assert written.source.path == path
        assert set(stored_files(written.source)) == set(path.parent.iterdir())
        assert bench.back(written)[1][0].mask == bench.first


@able("write")
def test_overlaps_are_kept_or_refused_with_the_way_out(bench):
    segments = Segment(LIVER, bench.first | bench.second), Segment(CUP, bench.first)
    if "overlap" in format_named(bench.name).can:
        assert [one.mask for one in bench.back(bench.write(*segments))[1]] == [one.mask for one in segments]
        return
    with pytest.raises(
        ExportError, match="--split" if bench.name == "drishti" else "--split.*--priority 'Cup é 杯,liver'"
    ):
        bench.write(*segments)
    assert not bench.files()


@able("write", but=["drishti"])
def test_uneven_slices_are_kept_or_refused_with_the_way_out(name, tmp_path):
    bench = Bench(name, tmp_path, uneven())
    if name in {"png", "tiff", *NEED_SERIES}:
        found, [segment] = bench.back(bench.write())
        assert segment.mask == bench.first
        assert not found.grid.is_regular
        return
    with pytest.raises(ExportError, match="dicom-seg, rtstruct or png"):
        bench.write()
    assert not bench.files()


@able("write", but=["drishti"])
def test_tilted_slices_stay_where_they_are(name, tmp_path):
    bench = Bench(name, tmp_path, oblique(shear=0.6))
    assert bench.back(bench.write())[1][0].mask == bench.first


@able("write", "fraction")
def test_a_probability_map_gives_its_mask_back(bench):
    values = np.where(bench.labels == 1, 0.8, 0.2).astype(np.float32)
    written = bench.write(Segment(CUP, bench.first, fraction=Patch(bench.grid.box, values)))
    assert bench.back(written)[1][0].mask == bench.first


@able("write")
@pytest.mark.parametrize("damage", ["empty", "text", "noise", "cut", "missing"])
def test_a_bad_file_is_refused_by_name(bench, damage):
    written = bench.write().source
    file = written.files[-1]
    content = file.read_bytes()
    ruined = {"empty": b"", "text": b"a,b\n", "noise": np.random.default_rng(0).bytes(999)}
    file.write_bytes(ruined.get(damage, content[: len(content) * 2 // 3]))
    if damage == "missing":
        file.unlink()
    with pytest.raises(InputError, match=written.path.name):
        read_segmentation(written, bench.image)


@able("write")
def test_random_damage_raises_only_our_errors_and_no_file_is_changed(bench):
    written = bench.write().source
    file, random, refused = written.files[0], np.random.default_rng(2), 0
    content = np.frombuffer(file.read_bytes(), np.uint8)
    for _ in range(15):
        damaged = content.copy()
        damaged[random.integers(0, len(content), 12)] = random.integers(0, 256, 12)
        file.write_bytes(damaged.tobytes())
        try:
            read_segmentation(written, bench.image)
        except CurateError:
            refused += 1
        assert file.read_bytes() == damaged.tobytes()
    assert refused


@able("write_image")
@pytest.mark.parametrize(("grid", "channels"), [(oblique(), 1), (Grid.plain((1, 7, 9), (1, 0.5, 0.25)), 3)])
def test_an_image_survives_and_any_box_of_it_can_be_read(name, tmp_path, grid, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (*grid.shape, channels), np.uint8)
    image = read_image(format_named(name).adapter.write_image(Image.of(pixels, grid), tmp_path / "a.b")).on(grid)
    for box in grid.box, Box((0, 2, 3), (1, 6, 5)), Box((grid.shape[0] // 2, 0, 8), grid.shape):
        np.testing.assert_array_equal(image.read(box), pixels[box.slices])


@able("read_image")
def test_a_bad_image_is_refused_by_name(name, tmp_path):
    path = tmp_path / f"scan{format_named(name).suffixes[0]}"
    path.write_text("not an image")
    with pytest.raises(InputError, match=path.name):
        read_image(Source(name, (path,)))
