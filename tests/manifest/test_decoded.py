"""Masks that one task decoded serve later tasks."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from curate.formats import Source, read_segmentation, source_hash
from curate.grid import Alternative, Box, Grid
from curate.manifest import decoded
from curate.model import Image
from curate.tasks import in_turn


@pytest.fixture
def reads(monkeypatch):
    """The files that were really decoded. Every file counts as slow to decode."""
    sources = []

    def counting(source, image, **options):
        sources.append(source)
        return read_segmentation(source, image, **options)

    monkeypatch.setattr(decoded, "read_segmentation", counting)
    monkeypatch.setattr(decoded, "WORTH_KEEPING", 0)
    return sources


def saved(path, offset=0):
    labels = np.zeros((30, 90, 110), np.uint8)
    labels[3:9, 10 + offset : 40, 21:50] = 1
    labels[12:20, 50:70, 5:33] = 4
    image = sitk.GetImageFromArray(labels)
    image.SetSpacing((0.7, 0.8, 2.5))
    image.SetOrigin((-1 / 3, 7.1, 1e-3))
    sitk.WriteImage(image, path)
    return Source("nrrd" if path.suffix == ".nrrd" else "nifti", (path,))


def as_task(folder, task, item):
    (result,) = decoded.sharing_decoded(in_turn, decoded.Folders(folder, folder))(task, [item], "")
    return result


def read(folder, source, image=None):
    return as_task(folder, lambda one: decoded.read_once(one, source_hash(one), image), source)


@pytest.mark.parametrize("name", ["mask.nii", "mask.nrrd"])
def test_a_file_is_decoded_once_and_comes_back_the_same(tmp_path, reads, name):
    source = saved(tmp_path / name)
    first, second = read(tmp_path / "kept", source), read(tmp_path / "kept", source)
    assert len(reads) == 1
    assert [vars(one) for one in first.segments] == [vars(one) for one in second.segments]
    assert first.grid.voxel_key == second.grid.voxel_key
    assert (first.creator, first.notes, first.traits) == (second.creator, second.notes, second.traits)
    assert sum(path.stat().st_size for path in (tmp_path / "kept").iterdir()) < source.path.stat().st_size


def test_other_content_or_other_options_are_decoded_anew(tmp_path, reads):
    before = read(tmp_path / "kept", saved(tmp_path / "mask.nii"))
    source = saved(tmp_path / "mask.nii", offset=5)
    assert read(tmp_path / "kept", source).segments[0].mask.count == before.segments[0].mask.count - 6 * 5 * 29
    assert len(read(tmp_path / "kept", replace(source, options={"threshold": 2})).segments) == 1


def test_a_file_that_is_saved_while_it_is_read_is_not_kept_under_its_old_hash(tmp_path, reads, monkeypatch):
    source = saved(tmp_path / "mask.nii")
    expected = read_segmentation(source).segments[0].mask
    os.utime(source.path, (0, 0))
    with monkeypatch.context() as patch:
        patch.setattr(decoded, "read_segmentation", lambda *_, **__: read_segmentation(saved(source.path, offset=5)))
        read(tmp_path / "kept", source)
    assert read(tmp_path / "kept", saved(source.path)).segments[0].mask == expected


def test_a_damaged_copy_or_a_changed_image_means_decoding_anew(tmp_path, reads):
    source, image = saved(tmp_path / "mask.nii"), saved(tmp_path / "image.nii")
    expected = read(tmp_path / "kept", source, image).segments[0].mask
    (kept,) = (tmp_path / "kept").iterdir()
    kept.write_bytes(kept.read_bytes()[:-9])
    assert read(tmp_path / "kept", source, image).segments[0].mask == expected
    read(tmp_path / "kept", source, image)
    assert len(reads) == 2
    read(tmp_path / "kept", source, saved(tmp_path / "image.nii", offset=1))
    assert len(reads) == 3


@pytest.mark.parametrize("damage", ["a file is in the way", "emptied", "cut off"])
def test_a_cache_that_cannot_be_used_changes_nothing(tmp_path, reads, monkeypatch, damage):
    monkeypatch.setattr(decoded, "WORTH_KEEPING", -1)
    source, folder = saved(tmp_path / "mask.nii"), tmp_path / "kept"
    pixels = np.arange(600).reshape(3, 4, 50, 1)
    image = Image(Grid.plain((3, 4, 50)), lambda box: pixels[box.slices])

    def load():
        found = as_task(folder, lambda one: decoded.open_once(one, "hash", lambda: image).read(image.grid.box), source)
        return found.tolist(), read(folder, source).segments[0].mask

    expected = load()
    for path in folder.iterdir():
        os.truncate(path, path.stat().st_size // 2 if damage == "cut off" else 0)
    if damage == "a file is in the way":
        shutil.rmtree(folder)
        folder.touch()
    assert load() == expected and len(reads) == 2
    decoded.trim(folder)


def test_trimming_deletes_the_oldest_files(tmp_path, monkeypatch):
    monkeypatch.setattr(decoded, "MOST_BYTES", 25)
    for age, name in enumerate("abc"):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    decoded.trim(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.mark.parametrize(("room", "decodings"), [(2**20, 1), (10, 2)])
def test_an_image_is_opened_and_decoded_once_if_there_is_room(tmp_path, monkeypatch, room, decodings):
    monkeypatch.setattr(decoded, "WORTH_KEEPING", -1)
    monkeypatch.setattr(decoded, "MOST_BYTES", room)
    pixels, box, asked = np.arange(60).reshape(3, 4, 5, 1), Box((1, 0, 2), (3, 2, 5)), []
    image = Image(Grid.plain((3, 4, 5)), lambda box: asked.append(box) or pixels[box.slices])
    source = saved(tmp_path / "image.nii")

    def opening():
        asked.append("opened")
        return image

    for _ in range(2):
        found = as_task(tmp_path / "kept", lambda one: decoded.open_once(one, "hash", opening).read(box), source)
        assert np.array_equal(found, pixels[box.slices])
    assert asked == ["opened", box] * decodings
    saved(source.path, offset=1)
    as_task(tmp_path / "kept", lambda one: decoded.open_once(one, "hash", opening), source)
    assert asked[-1] == "opened"


def test_a_grid_keeps_all_its_fields_as_a_record():
    other = Alternative(np.diag([-1.0, 1, 1, 1]), "qform and sform disagree", preferred_by_itk=False)
    grid = replace(Grid.plain((3, 4, 5), (2, 0.3, 0.7)), frame="1.2.3", placed=False, alternative=other)
    restored = Grid.from_record(grid.to_record())
    assert (restored.frame, restored.placed, restored.voxel_key) == ("1.2.3", False, grid.voxel_key)
    assert restored.at_alternative().voxel_key == grid.at_alternative().voxel_key
    assert not restored.alternative.preferred_by_itk
