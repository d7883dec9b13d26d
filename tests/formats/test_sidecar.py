import json

import numpy as np
import pytest

from curate.errors import InputError
from curate.formats import Segment, Segmentation
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Code, Structure
from tests.formats.builders import dense, disc, oblique, picture, random_labels, read, segmentation, write

LABELS = (disc().astype(int) + disc(5))[None]


def two(first, second):
    segments = Segment(first, Mask.of(LABELS == 1)), Segment(second, Mask.of(LABELS == 2))
    return Segmentation(Grid.plain(LABELS.shape), segments)


@pytest.mark.parametrize("name", ["nifti", "nrrd", "metaimage", "png", "tiff"])
@pytest.mark.parametrize(
    ("labels", "keys"), [((9, 300), ("9", "300")), ((None, None), ("1", "2")), ((4, 4), ("1", "2"))]
)
def test_labels_are_values_if_distinct_and_a_sidecar_is_written_only_if_needed(tmp_path, name, labels, keys):
    written = write(name, two(*(Structure("", label) for label in labels)), tmp_path / "a")
    assert written.keys == keys
    np.testing.assert_array_equal([dense(read(written.source.path))[key] for key in keys], [LABELS == 1, LABELS == 2])
    assert len(list(tmp_path.iterdir())) == (2 if labels == (4, 4) else 1)


def test_the_stored_form_stays_readable(tmp_path):
    liver = {"value": 2, "name": "liver", "colour": [1, 2, 3], "code": {"value": "7", "scheme": "SCT", "meaning": "L"}}
    record = {"version": 1, "creator": "a", "segments": [liver, {"value": 5, "name": "absent"}], "later": "ignored"}
    (tmp_path / "a.png.curate.json").write_text(json.dumps(record), "utf-8-sig")
    found = read(picture(tmp_path / "a.png", LABELS[0]))
    assert [(one.key, one.structure, one.mask.count) for one in found.segments] == [
        ("2", Structure("liver", None, (1, 2, 3), Code("7", "SCT", "L")), (LABELS == 2).sum()),
        ("5", Structure("absent"), 0),
        ("1", Structure("", 1), (LABELS == 1).sum()),
    ]


def test_a_named_mask_keeps_its_name_when_an_editor_saves_it_its_own_way(tmp_path):
    content = Segmentation(Grid.plain(LABELS.shape), (Segment(Structure("cup", 1), Mask.of(LABELS)),))
    path = write("png", content, tmp_path / "a").source.path
    [segment] = read(picture(path, disc(7) * 255)).segments
    assert (segment.structure.name, segment.mask.count) == ("cup", disc(7).sum())


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 1, "segments": [{}]}', '{"version": 1, "grid": 3}', '{"version": 3}']
)
def test_a_bad_sidecar_is_named(tmp_path, text):
    (tmp_path / "a.png.curate.json").write_text(text)
    with pytest.raises(InputError, match=r"sidecar a\.png\.curate\.json"):
        read(picture(tmp_path / "a.png", LABELS[0]))


def test_a_stack_that_lost_a_slice_is_not_placed(tmp_path):
    files = write("png", segmentation(random_labels(), oblique()), tmp_path / "a").source.files
    with pytest.raises(InputError, match="describes 5 slices"):
        read(*files[:-1])
