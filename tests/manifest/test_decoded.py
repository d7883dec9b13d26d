"""Masks that one task decoded serve the others of the same command."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from curate.formats import Source, read_segmentation, source_hash
from curate.grid import Alternative, Grid
from curate.manifest import decoded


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


def read(folder, source):
    return decoded.sharing_decoded(folder, lambda one: decoded.read_once(one, source_hash(one), None), source)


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


def test_a_grid_keeps_all_its_fields_as_a_record():
    other = Alternative(np.diag([-1.0, 1, 1, 1]), "qform and sform disagree", preferred_by_itk=False)
    grid = replace(Grid.plain((3, 4, 5), (2, 0.3, 0.7)), frame="1.2.3", placed=False, alternative=other)
    restored = Grid.from_record(grid.to_record())
    assert (restored.frame, restored.placed, restored.voxel_key) == ("1.2.3", False, grid.voxel_key)
    assert restored.at_alternative().voxel_key == grid.at_alternative().voxel_key
    assert not restored.alternative.preferred_by_itk
