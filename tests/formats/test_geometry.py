"""Files that hold one mask on other grids are placed by world position, or refused."""

import nibabel
import numpy as np
import pytest

from curate.alignment import align
from curate.errors import GeometryError
from curate.mask import Mask
from tests.formats.builders import ORIENTATIONS, oblique, random_labels, read

LABELS = np.pad(random_labels((3, 4, 5), (1,)), 2).astype(np.uint8)
GRID = oblique(LABELS.shape)
AFFINE = np.diag([-1, -1, 1, 1]) @ GRID.affine


def placed(image, folder):
    image.to_filename(folder / "a.nii")
    found = read(folder / "a.nii")
    return align(found.grid, GRID).mask(found.segments[0].mask)


def moved(voxels, labels=LABELS):
    return nibabel.Nifti1Image(labels, AFFINE @ nibabel.affines.from_matvec(np.eye(3), voxels))


@pytest.mark.parametrize(("axes", "flips"), ORIENTATIONS)
def test_flipped_permuted_cropped_and_padded_files_are_one_mask(tmp_path, axes, flips):
    orientation = np.column_stack([axes, np.where(flips, -1, 1)])
    for image in moved((0, 0, 0)).slicer[1:, 2:-1, :-2], moved((-3, -3, -3), np.pad(LABELS, 3)):
        assert placed(image.as_reoriented(orientation), tmp_path) == Mask.of(LABELS)


def test_rounding_noise_is_accepted_but_no_real_offset(tmp_path):
    assert placed(nibabel.Nifti1Image(LABELS, AFFINE.round(3)), tmp_path) == Mask.of(LABELS)
    with pytest.raises(GeometryError, match=r"mm off.*--resample"):
        placed(moved((0.4, 0, 0)), tmp_path)
    with pytest.raises(GeometryError, match="outside the image"):
        placed(moved((3, 0, 0)), tmp_path)
