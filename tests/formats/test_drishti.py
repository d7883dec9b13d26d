import numpy as np
import PIL.Image
import pytest
from scipy import ndimage

from curate.errors import CurateError, ExportError, GeometryError, InputError
from curate.formats import Segment, Segmentation, Source, format_named, read_segmentation
from curate.grid import Grid
from curate.mask import Mask, Patch
from curate.model import Structure
from curate.tasks import in_turn
from curate_adapters.drishti import boundaries
from tests.formats.builders import disc, only, picture, write

GRID = Grid.plain((1, 40, 50))
VOTES = sum(disc(radius).astype(int) for radius in (6, 8, 10, 12))
GREYS = np.array([0, 64, 128, 191, 255])


def edge(region):
    return np.argwhere(region & ~ndimage.binary_erosion(region))


def lines(points, form="%d %d\n"):
    return "".join(form % tuple(point) for point in points).encode()


def repeated(points):
    return lines(np.tile(points.T.ravel(), len(points)).reshape(-1, 2))


def discover(root):
    return format_named("drishti").adapter.discover(root, [path for path in root.rglob("*") if path.is_file()], in_turn)


def region(content):
    return boundaries.region(boundaries.parse(content), GRID)


@pytest.mark.parametrize(("truth", "images"), [("GT", "Images"), ("Test_GT", "Images/NORMAL")])
def test_the_layout_is_pooled_votes_and_a_reference(tmp_path, truth, images):
    case = tmp_path / truth / "eye_7"
    for folder in case / "SoftMap", case / "AvgBoundary", tmp_path / images:
        folder.mkdir(parents=True)
    image = picture(tmp_path / images / "eye_7.png", VOTES, "RGB")
    picture(case / "SoftMap/eye_7_cupsegSoftmap.png", GREYS[VOTES])
    (case / "AvgBoundary/eye_7_ODAvgBoundary.txt").write_bytes(lines(edge(disc())))
    (case / "AvgBoundary/eye_7_diskCenter.txt").write_text("20 24")
    (case / "eye_7_cdrValues.txt").write_text("0.5 0.5 0.5 0.5")
    (tmp_path / "README.txt").touch()
    layout = discover(tmp_path)
    assert set(tmp_path.rglob("*.*")) - layout.claimed == {tmp_path / "README.txt"}
    assert [(one.case, one.role, one.image.path) for one in layout.found] == [
        ("eye_7", "reference", image),
        ("eye_7", "pooled", image),
    ]
    reference, pooled = (read_segmentation(one.mask, one.image) for one in layout.found)
    assert (reference.segments[0].structure.name, reference.pooled) == ("disc", 0)
    assert (pooled.segments[0].structure.name, pooled.pooled) == ("cup", 4)
    np.testing.assert_array_equal(only(reference), disc())
    np.testing.assert_array_equal(pooled.segments[0].fraction.dense(GRID.box)[0], VOTES / 4)
    with pytest.raises(InputError, match="--image"):
        read_segmentation(layout.found[0].mask)


def test_what_is_written_is_found_and_read_again(tmp_path):
    chances = Patch(GRID.box, np.float32(VOTES[None] / 4.4))
    masks = {"optic disc": disc(11), "Cup": disc(5)}
    for name, mask in masks.items():
        segment = Segment(Structure(name), Mask.of(mask[None]), fraction=chances)
        write("drishti", Segmentation(GRID, (segment,)), tmp_path / "eye.1" / "anything")
    found = discover(tmp_path).found
    parts = ["CupAvgBoundary.txt", "ODAvgBoundary.txt", "ODsegSoftmap.png", "cupsegSoftmap.png"]
    assert [one.mask.path.name for one in found] == [f"eye.1_{part}" for part in parts]
    for one in found:
        back = read_segmentation(one.mask)
        np.testing.assert_array_equal(only(back), masks[back.segments[0].structure.name])
    assert found[0].mask.path.read_bytes() == lines(edge(disc(5)))
    with PIL.Image.open(found[2].mask.path) as soft:
        assert np.unique(soft).tolist() == GREYS.tolist()


def test_a_mask_with_a_hole_gets_no_false_boundary(tmp_path):
    ring = Segment(Structure("disc"), Mask.of((disc() & ~disc(4))[None]))
    written = write("drishti", Segmentation(GRID, (ring,)), tmp_path / "eye" / "a")
    assert list(tmp_path.rglob("*.*")) == [written.source.path]


def test_other_structures_and_volumes_are_refused(tmp_path):
    for grid, name, message in (GRID, "liver", "'liver'"), (Grid.plain((2, 4, 4)), "cup", "one slice"):
        with pytest.raises(ExportError, match=message):
            write("drishti", Segmentation(grid, (Segment(Structure(name), Mask()),)), tmp_path / "a")


def test_a_second_copy_of_a_case_is_reported(tmp_path):
    for copy in "ab":
        write("drishti", Segmentation(GRID, (Segment(Structure("cup"), Mask()),)), tmp_path / copy / "eye" / "a")
    layout = discover(tmp_path)
    assert (len(layout.found), len(layout.problems)) == (2, 2)


def test_a_picture_that_is_no_soft_map_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a soft map"):
        read_segmentation(Source("drishti", (picture(tmp_path / "a_ODsegSoftmap.png", VOTES),)))


@pytest.mark.parametrize("seed", range(20))
def test_any_region_comes_back_from_its_boundary_however_that_is_saved(seed):
    random = np.random.default_rng(seed)
    truth = ndimage.binary_fill_holes(ndimage.gaussian_filter(random.normal(size=(40, 50)), 4) > 0.02)
    points = edge(truth)
    for content in (
        lines(points),
        lines(random.permutation(points)),
        b"\xef\xbb\xbf" + lines(points, "%d,%d\r\n") + b"\r\n",
        lines(points, "  %.7e\t%.7e\n"),
        repeated(points),
    ):
        assert region(content) == Mask.of(truth[None])


def test_a_boundary_that_is_cut_off_is_never_a_smaller_region():
    points = edge(disc())
    for content in lines(points), repeated(points):
        for length in np.random.default_rng(0).integers(1, len(content) - 2, 150):
            try:
                assert region(content[:length]) == Mask.of(disc()[None])
            except InputError:
                continue


def test_fuzzed_boundaries_are_refused_or_hold_their_points():
    random, clean, outcomes = np.random.default_rng(0), lines(edge(disc())), set()
    junk = [b"", b"-", b"nan", b"inf", b"1e99", b"9" * 30, b"\0", b"\xff", b"x", b" ", b"\n", b".", b"7", b"3 3\n"]
    for _ in range(600):
        at = random.integers(len(clean))
        content = clean[:at] + junk[random.integers(len(junk))] + clean[at + random.integers(3) :]
        try:
            mask = region(content)
        except CurateError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        points = np.rint(np.array(content.split(), float)).astype(int).reshape(-1, 2)
        assert mask.dense(GRID.box)[0][tuple(points.T)].all()
        assert mask.count >= disc().sum() - 2
    assert outcomes == {"read", "refused"}


def test_points_outside_the_image_are_not_clipped():
    with pytest.raises(GeometryError, match="outside"):
        region(lines(edge(disc()) + np.array([15, 0])))
