import io
import struct
import zlib

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
import tifffile
from matplotlib import colormaps
from scipy import ndimage

from curate.errors import ExportError, InputError, UsageError
from curate.formats import Segment, Segmentation, format_named, read_image
from curate.grid import Box, Grid
from curate.mask import Mask, Patch
from curate.model import Image, Structure
from tests.formats.builders import dense, disc, only, picture, random_labels, read, segmentation, source, write

DISC = disc()
RING = DISC & ~ndimage.binary_erosion(DISC)
NESTED = DISC.astype(int) + disc(5)
settle = format_named("png").adapter.settle


def painted(*colours, labels=DISC):
    return PIL.Image.fromarray(np.array(colours, np.uint8)[labels.astype(int)])


def indexed(*colours, labels=DISC, **info):
    image = PIL.Image.fromarray(labels.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    image.info.update(info)
    return image


def settled(*paths, **options):
    return settle([read(path, **options).traits for path in paths], options)


BINARY = {
    "1": PIL.Image.fromarray(DISC),
    "0/1": painted(0, 1),
    "0/255": painted(0, 255),
    "16 bits, 0/1": PIL.Image.fromarray(DISC.astype(np.uint16)),
    "16 bits, white": PIL.Image.fromarray(DISC * np.uint16(65535)),
    "grey and alpha": painted((0, 255), (255, 255)),
    "RGB": painted((0, 0, 0), (255, 255, 255)),
    "RGB 0/1": painted((0, 0, 0), (1, 1, 1)),
    "red": painted((0, 0, 0), (255, 0, 0)),
    "opaque RGBA": painted((0, 0, 0, 255), (255, 255, 255, 255)),
    "red on transparent": painted((0, 0, 0, 0), (255, 0, 0, 255)),
    "black on transparent": painted((0, 0, 0, 0), (0, 0, 0, 255)),
    "a faint overlay": painted((255, 255, 255, 0), (0, 200, 0, 90)),
    "alpha alone": painted((255, 255, 255, 0), (255, 255, 255, 255)),
    "palette": indexed((0, 0, 0), (128, 0, 0), (0, 128, 0)),
    "palette without black": indexed((68, 1, 84), (253, 231, 36)),
    "palette of greys": indexed((0, 0, 0), (255, 255, 255)),
    "palette, object first": indexed((255, 255, 255), (0, 0, 0), labels=~DISC),
    "palette, colour first": indexed((255, 0, 0), (0, 0, 0), labels=~DISC),
    "palette on transparent": indexed((9, 9, 9), (0, 0, 255), transparency=0),
    "palette, transparent last": indexed((0, 0, 0), (9, 9, 9), labels=~DISC, transparency=1),
    "black on white": painted(255, 0),
    "black on white, 1": PIL.Image.fromarray(~DISC),
    "black on white, RGBA": painted((255, 255, 255, 255), (0, 0, 0, 255)),
    "black on white, palette": indexed((255, 255, 255), (0, 0, 0)),
    "black on white, web palette": painted((255, 255, 255), (0, 0, 0)).convert("P"),
    "red on white, web palette": painted((255, 255, 255), (255, 0, 0)).convert("P"),
    "black on white that is not quite white": painted(250, 0),
    "red on white": painted((255, 255, 255), (255, 0, 0)),
    "red on white, palette": indexed((255, 255, 255), (255, 0, 0)),
}


@pytest.mark.parametrize("kind", BINARY)
def test_every_mode_is_the_same_mask_and_is_written_back_as_it_came(tmp_path, kind):
    path = tmp_path / "a.png"
    BINARY[kind].save(path)
    options = settled(path)
    assert options == ({"invert": True} if "on white" in kind else {})
    found = read(path, **options)
    np.testing.assert_array_equal(only(found), DISC)
    bare = Segmentation(found.grid, (Segment(Structure(""), found.segments[0].mask),))
    for content in found, bare:
        written = write("png", content, tmp_path / "b", source(path, **options)).source
        np.testing.assert_array_equal(only(read(written.path, **written.options)), DISC)
        with PIL.Image.open(path) as before, PIL.Image.open(written.path) as after:
            assert (after.mode, after.getpalette()) == (before.mode, before.getpalette())
            old, new = (np.asarray(image.convert("RGBA")) for image in (before, after))
            np.testing.assert_array_equal(new * (new[..., 3:] > 0), old * (old[..., 3:] > 0))
        assert not list(tmp_path.glob("*.json"))


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (painted(0, 1, 2, labels=NESTED), {"1": Structure("", 1), "2": Structure("", 2)}),
        (painted(0, 128, 255, labels=NESTED), {"128": Structure("", 128), "255": Structure("", 255)}),
        (painted(255, 128, 0, labels=NESTED), {"128": Structure("", 128), "255": Structure("", 255)}),
        (PIL.Image.fromarray(NESTED.astype(np.uint16) * 300), {"300": Structure("", 300), "600": Structure("", 600)}),
        (
            painted((0, 0, 0), (0, 255, 0), (255, 0, 0), labels=NESTED),
            {"#00ff00": Structure("", colour=(0, 255, 0)), "#ff0000": Structure("", colour=(255, 0, 0))},
        ),
        (
            indexed((0, 0, 0), (128, 0, 0), (0, 128, 0), labels=NESTED),
            {"1": Structure("", 1, (128, 0, 0)), "2": Structure("", 2, (0, 128, 0))},
        ),
    ],
)
@pytest.mark.parametrize(("name", "suffix"), [("png", ".png"), ("tiff", ".tif")])
def test_label_images_have_a_segment_for_each_value_or_colour(tmp_path, image, expected, name, suffix):
    image.save(path := tmp_path / f"a{suffix}")
    options = settled(path)
    found = read(path, **options)
    assert {one.key: one.structure for one in found.segments} == expected
    np.testing.assert_array_equal(list(dense(found).values()), [NESTED[None] == 1, NESTED[None] == 2])
    written = write(name, found, tmp_path / "b", source(path, **options))
    assert written.keys == tuple(expected)
    with PIL.Image.open(written.source.path) as after:
        np.testing.assert_array_equal(after, image)


@pytest.mark.parametrize("kind", BINARY)
def test_any_segments_survive_in_any_style(tmp_path, kind):
    BINARY[kind].save(path := tmp_path / "a.png")
    like, random = source(path, **settled(path)), np.random.default_rng(len(kind))
    labels, colours = [None, None, 1, 2, 128, 250, 255, 300, 70000], [None, (255, 0, 0), (0, 9, 200), (255, 255, 255)]
    shapes = [DISC, RING, ~DISC, disc(3, (0, 0)), disc(1, (35, 5)), DISC & False]
    for trial in range(12):
        taken, segments = DISC & False, []
        for _ in range(random.integers(1, 4)):
            own = shapes[random.integers(len(shapes))] & ~taken
            taken = taken | own
            structure = Structure("", labels[random.integers(len(labels))], colours[random.integers(len(colours))])
            segments.append(Segment(structure, Mask.of(own[None])))
        grid = Grid.plain((1, *DISC.shape))
        written = write("png", Segmentation(grid, tuple(segments)), tmp_path / str(trial), like)
        for options in written.source.options, settled(written.source.path):
            back = {one.key: one.mask for one in read(written.source.path, **options).segments}
            assert back == {key: one.mask for key, one in zip(written.keys, segments)}


def test_a_picture_on_white_that_shows_no_white_survives(tmp_path):
    like, labels = source(picture(tmp_path / "a.png", ~DISC * 255), invert=True), np.where(DISC, 128, 255)[None]
    path = write("png", segmentation(labels), tmp_path / "b", like).source.path
    np.testing.assert_array_equal(list(dense(read(path)).values()), [labels == 128, labels == 255])


def test_thin_small_and_many_labels_are_not_taken_for_blends(tmp_path):
    speck = DISC * 255
    speck[2:4, 2] = 100
    instances = np.kron(np.arange(400).reshape(20, 20), np.pad(np.ones((3, 3), int), 1)).astype(np.uint16)
    instances[0, 0:5] = range(400, 405)
    for labels in DISC * 255 - RING * 127, DISC + RING * 254, speck, instances:
        found = read(picture(tmp_path / "a.png", labels))
        assert [one.structure.label for one in found.segments] == np.unique(labels)[1:].tolist()


def test_polarity_is_decided_from_all_of_a_raters_borders(tmp_path):
    tight = disc(23, (19.5, 19.5), (40, 40))
    assert tight.mean() > 0.9
    assert tight[0].mean() > 0.5
    masks = {
        "tight": tight,
        "empty": DISC & False,
        "full": DISC | True,
        "disc": DISC,
        "half": np.indices((9, 9))[0] > 3,
    }
    for names in (
        ["tight"],
        ["empty"],
        ["full", "disc", "disc", "empty", "empty"],
        ["tight", "tight", "empty"],
        ["half", "disc", "disc"],
    ):
        for invert in False, True:
            paths = [picture(tmp_path / f"{name}.png", (masks[name] ^ invert) * 255) for name in names]
            options = settled(*paths)
            assert options.get("invert", False) == invert
            for name, path in zip(names, paths):
                np.testing.assert_array_equal(only(read(path, **options)), masks[name])
            assert settled(*paths, invert=not invert) == {"invert": not invert}


def test_borders_that_say_both_ask_for_the_option(tmp_path):
    paths = [picture(tmp_path / f"{index}.png", DISC ^ (index > 0)) for index in range(3)]
    with pytest.raises(UsageError, match=r"--invert.*--no-invert"):
        settled(*paths)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("invert", [False, True])
def test_outlines_stop_and_ask_and_then_are_filled_or_kept(tmp_path, width, invert):
    region = disc(15)
    ring = region & ~ndimage.binary_erosion(region, iterations=width)
    path = picture(tmp_path / "a.png", ring ^ invert)
    with pytest.raises(UsageError, match=r"--outlines fill.*--outlines keep"):
        settled(path)
    np.testing.assert_array_equal(only(read(path, **settled(path, outlines="fill"))), region)
    np.testing.assert_array_equal(only(read(path, **settled(path, outlines="keep"))), ring)


def test_nested_outlines_in_two_colours_fill_to_nested_regions(tmp_path):
    inner = disc(5) & ~ndimage.binary_erosion(disc(5))
    found = read(picture(tmp_path / "a.png", RING + 2 * inner), outlines="fill")
    np.testing.assert_array_equal(list(dense(found).values()), [DISC[None], disc(5)[None]])


@pytest.mark.parametrize("gap", [2, 9])
def test_an_open_outline_is_an_error(tmp_path, gap):
    path = picture(tmp_path / "a.png", RING & ~disc(gap, (10, 24)))
    assert read(path).traits["outline"] or gap > 2
    with pytest.raises(InputError, match="open outline"):
        read(path, outlines="fill")


@pytest.mark.parametrize("seed", range(4))
def test_vessels_that_branch_and_cross_are_not_taken_for_outlines(tmp_path, seed):
    random, vessels = np.random.default_rng(seed), np.zeros((300, 300), bool)
    branches = [(np.array([150.0, 150.0]), angle, 3) for angle in random.uniform(0, 2 * np.pi, 6)]
    for start, angle, depth in branches:
        angles = angle + np.cumsum(random.normal(0, 0.08, 35))
        points = start + np.cumsum(np.column_stack([np.sin(angles), np.cos(angles)]), axis=0)
        vessels[tuple(points.round().astype(int).T)] = True
        branches += [(points[-1], angles[-1] + turn, depth - 1) for turn in (-0.6, 0.6) if depth]
    assert settled(picture(tmp_path / "a.png", ndimage.binary_dilation(vessels))) == {}


def test_straight_vessels_whose_crossings_enclose_areas_are_not_taken_for_outlines(tmp_path):
    random, taken = np.random.default_rng(0), 0
    for _ in range(20):
        forks, sheet = random.uniform(10, 190, (14, 2)), PIL.Image.new("L", (200, 200))
        for child in range(1, len(forks)):
            PIL.ImageDraw.Draw(sheet).line([*forks[child], *forks[child // 2]], 255, 2)
        taken += read(picture(tmp_path / "a.png", np.asarray(sheet))).traits["outline"]
    assert taken == 0


def test_filled_shapes_are_not_taken_for_outlines(tmp_path):
    dots = ndimage.binary_dilation(np.random.default_rng(0).random((200, 200)) < 0.004)
    for mask in DISC, disc(2), disc(18) & ~disc(8), dots, np.eye(40, dtype=bool):
        assert settled(picture(tmp_path / "a.png", mask)) == {}


def shrunk(image, resampling=PIL.Image.Resampling.LANCZOS):
    return image.resize((image.width // 4, image.height // 4), resampling)


@pytest.mark.parametrize(
    "colours",
    [(0, 255), (255, 0), ((0, 0, 0), (255, 0, 0)), ((255, 255, 255), (0, 0, 200)), ((0, 0, 0, 0), (10, 200, 90, 255))],
)
@pytest.mark.parametrize("blend", ["box", "lanczos", "enlarged", "jpeg"])
def test_blended_edges_are_one_structure(tmp_path, colours, blend):
    large, truth = painted(*colours, labels=disc(120, (161.5, 201.5), (320, 400))), disc(30, (40, 50), (80, 100))
    if blend == "jpeg":
        painted(*colours, labels=truth).convert("RGB").save(stream := io.BytesIO(), "jpeg", quality=90)
        image = PIL.Image.open(stream)
    elif blend == "enlarged":
        image = painted(*colours, labels=disc(15, (19.75, 24.75))).resize((100, 80), PIL.Image.Resampling.BILINEAR)
    else:
        image = shrunk(large, PIL.Image.Resampling[blend.upper()])
    image.save(path := tmp_path / "a.png")
    mask = only(read(path, **settled(path)))
    assert (mask ^ truth).sum() < 0.035 * truth.sum()


def test_a_blended_edge_does_not_join_a_label_of_that_grey(tmp_path):
    labels = disc(50, (80, 70), (160, 300)) + 2 * disc(50, (80, 220), (160, 300))
    shrunk(painted(0, 128, 255, labels=labels), PIL.Image.Resampling.BOX).save(tmp_path / "a.png")
    grey, white = read(tmp_path / "a.png").segments
    assert grey.mask.box.stop[2] < 37 < white.mask.box.start[2]


@pytest.mark.parametrize("peak", [1.0, 0.4, 0.1])
def test_a_probability_map_is_refused_until_it_has_a_threshold(tmp_path, peak):
    values = (peak * ndimage.gaussian_filter(disc(30, (50, 50), (100, 100)) * 1.0, 5)).astype(np.float32)
    grid = Grid.plain((1, 100, 100))
    content = Segmentation(grid, (Segment(Structure("cup"), Mask(), fraction=Patch(grid.box, values[None])),))
    path = write("png", content, tmp_path / "a").source.path
    with PIL.Image.open(path) as image:
        greys = np.asarray(image)
    assert np.abs(greys / 255 - values).max() <= 0.51 / 255
    with pytest.raises(InputError, match="--threshold"):
        read(path)
    np.testing.assert_array_equal(only(read(path, threshold=0.5)), greys >= 128)
    np.testing.assert_array_equal(only(read(picture(tmp_path / "b.png", DISC * 1), threshold=0.5)), DISC)


@pytest.mark.parametrize("shape", [(200, 200), (200, 200, 3)])
def test_a_photograph_is_no_mask(tmp_path, shape):
    with pytest.raises(InputError, match="image and unlike a mask"):
        read(picture(tmp_path / "a.png", np.random.default_rng(0).integers(0, 256, shape)))


def test_a_stack_is_one_volume_in_the_order_given_and_keeps_its_names(tmp_path):
    labels = np.array([NESTED * 0, DISC * 2, NESTED, DISC * 1] * 3)
    modes = ["1", "L", "RGB", "P"] * 3
    paths = [
        picture(tmp_path / f"s{index + 1}.png", plane, mode) for index, (plane, mode) in enumerate(zip(labels, modes))
    ]
    found = read(*paths)
    np.testing.assert_array_equal(list(dense(found).values()), [labels == 1, labels == 2])
    written = write("png", found, tmp_path / "out", source(*paths)).source
    assert written.files == tuple(tmp_path / "out" / path.name for path in paths)
    np.testing.assert_array_equal(list(dense(read(*written.files)).values()), [labels == 1, labels == 2])
    np.testing.assert_array_equal(
        read_image(source(*paths)).read(Box((1, 5, 6), (3, 30, 40)))[..., 0], labels[1:3, 5:30, 6:40]
    )
    with pytest.raises(InputError, match=r"odd\.png is not of the same size"):
        read(*paths, picture(tmp_path / "odd.png", DISC[1:]))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4"])
def test_a_tiff_of_many_pages_is_a_volume(tmp_path, dtype):
    labels = random_labels().astype(dtype)
    pages = [PIL.Image.fromarray(plane) for plane in labels]
    pages[0].save(path := tmp_path / "a.tiff", save_all=True, append_images=pages[1:])
    np.testing.assert_array_equal(list(dense(read(path)).values()), [labels == 1, labels == 2])
    np.testing.assert_array_equal(
        read_image(source(path)).read(Box((2, 0, 0), (4, 7, 9)))[..., 0], labels[2:4], strict=True
    )
    assert write("tiff", read(path), tmp_path / "b", source(path)).source.files == (tmp_path / "b.tiff",)


def test_a_tiff_whose_pages_are_not_all_of_its_slices_is_refused(tmp_path):
    pages = [PIL.Image.fromarray(DISC * np.uint8(255)) for _ in range(4)]
    pages[0].save(path := tmp_path / "a.tif", save_all=True, append_images=pages[1:], compression="tiff_lzw")
    content = path.read_bytes()
    for length in range(20, len(content) - 20, 23):
        path.write_bytes(content[:length])
        with pytest.raises(InputError):
            read(path)
    pages[0].save(path, save_all=True, append_images=pages[1:], description="ImageJ=1.54\nchannels=3\nslices=2\n")
    with pytest.raises(InputError, match="only 4 of its 6 pages"):
        read(path)


def test_a_damaged_tiff_strip_is_noticed(tmp_path):
    path = picture(tmp_path / "a.tif", random_labels((200, 200)), compression="tiff_adobe_deflate")
    path.write_bytes(path.read_bytes()[:500] + b"\xff" * 40 + path.read_bytes()[540:])
    with pytest.raises(InputError, match="export it again"):
        read(path)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_images_are_turned_as_viewers_show_them(tmp_path, suffix):
    exif, pixels = PIL.Image.Exif(), disc(8, (10, 12)) * 255
    exif[0x0112] = 6
    image = read_image(source(picture(tmp_path / f"a{suffix}", pixels, exif=exif)))
    np.testing.assert_array_equal(image.read(image.grid.box)[0, :, :, 0] > 127, np.rot90(pixels, -1) > 127)


def test_an_image_is_written_exactly_or_not_at_all(tmp_path):
    image = Image.of(np.array([[[-1000, 40]]], np.int16), Grid.plain((1, 1, 2)))
    with pytest.raises(ExportError, match="-1000 to 40"):
        format_named("png").adapter.write_image(image, tmp_path / "a")
    back = read_image(format_named("tiff").adapter.write_image(image, tmp_path / "a"))
    assert back.read(image.grid.box).ravel().tolist() == [-1000, 40]


@pytest.mark.parametrize("labels", [~DISC * 255, RING * 255, DISC * 255 + RING * (np.indices(DISC.shape)[0] % 3 - 190)])
def test_what_is_written_is_never_guessed_at_again(tmp_path, labels):
    content = segmentation(labels[None])
    path = write("png", content, tmp_path / "a").source.path
    assert [one.mask for one in read(path, **settled(path)).segments] == [one.mask for one in content.segments]


def png(width, height, depth, kind, data):
    chunks = [b"IHDR" + struct.pack(">IIBB3x", width, height, depth, kind), b"IDAT" + zlib.compress(data), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (png(60000, 60000, 8, 0, b"\0"), "limit"),
        (png(12000, 12000, 8, 0, b"\0"), "limit"),
        (png(1, 1, 16, 2, b"\0" + b"\0\1" * 3), "16 bits"),
        (png(2, 1, 8, 6, b"\0" + bytes([9, 9, 9, 0, 0, 0, 0, 0])), "wholly transparent"),
        (png(1, 1, 8, 0, b"\0\1")[:-16] + bytes(4) + png(1, 1, 8, 0, b"")[-12:], "checksum"),
    ],
    ids=["huge", "large", "deep", "hidden", "corrupt"],
)
def test_pictures_that_cannot_be_trusted_are_refused(tmp_path, content, message):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.png")


@pytest.mark.parametrize("colours", ["viridis", "jet", "coolwarm"])
@pytest.mark.parametrize("drawn", [DISC, np.zeros_like(DISC)])
def test_a_mask_saved_through_a_colour_map_has_no_structure_for_its_background(tmp_path, colours, drawn):
    PIL.Image.fromarray(colormaps[colours](drawn.astype(float), bytes=True)).save(path := tmp_path / "mask.png")
    found = read(path, **settled(path))
    assert np.array_equal(only(found), drawn)
    assert "is its background" in found.notes[0]
    written = write("png", found, tmp_path / "again", source(path)).source
    assert np.array_equal(only(read(written.path)), drawn)


def test_a_coloured_mask_that_covers_its_picture_is_written_so_that_it_stays_one(tmp_path):
    painted((0, 0, 0), (255, 0, 0)).save(like := tmp_path / "like.png")
    full = Segment(Structure("", colour=(255, 0, 0)), Mask.of(np.ones((1, *DISC.shape), bool)))
    written = write("png", Segmentation(Grid.plain((1, *DISC.shape)), (full,)), tmp_path / "full", source(like))
    assert only(read(written.source.path)).all()


@pytest.mark.parametrize("options", [{}, *({kind: True, "metadata": {"axes": "TZYX"}} for kind in ("ome", "imagej"))])
def test_unnamed_channels_and_time_points_are_not_stacked_as_slices(tmp_path, options):
    voxels = np.array([[DISC] * 5] * 2, np.uint8)
    tifffile.imwrite(tmp_path / "many.tif", voxels, **options)
    with pytest.raises(InputError, match="time points or unnamed channels"):
        read(tmp_path / "many.tif")
    tifffile.imwrite(tmp_path / "one.tif", voxels[0], **options | {"metadata": {"axes": "ZYX"}})
    assert np.array_equal(only(read(tmp_path / "one.tif")), voxels[0])


def test_an_animated_png_does_not_lose_its_later_frames_unnoticed(tmp_path):
    painted(0, 255).save(tmp_path / "mask.png", save_all=True, append_images=[painted(0, 255, labels=RING)])
    with pytest.raises(InputError, match="animated"):
        read(tmp_path / "mask.png")
