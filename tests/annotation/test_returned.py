"""Label files and scans with odd headers."""

import nibabel as nib
import nrrd
import numpy as np
import pytest

from custom_components.annotation.returned import read_labels
from custom_components.cases import Geometry
from custom_components.errors import CaseRefusedError

VALUES, AFFINE = np.ones((8, 8, 8), np.uint8), np.diag([2.0, 2, 2, 1])


@pytest.mark.parametrize(("field", "value"), [("xyzt_units", 2 + 56), ("quatern_b", 2)])
def test_a_scan_with_an_invalid_unit_or_qform_can_be_annotated(tmp_path, field, value):
    scan = nib.Nifti1Image(VALUES, AFFINE)
    scan.to_filename(tmp_path / "label.nii")
    scan.header["qform_code"], scan.header[field] = 1, value
    labels = read_labels(tmp_path / "label.nii", Geometry.of(scan), "brats2023", {})
    np.testing.assert_array_equal(labels.values, VALUES)


@pytest.mark.parametrize(
    ("voxels", "directions", "segments"),
    [
        (np.stack([VALUES, VALUES]), [[np.nan] * 3, *AFFINE[:3, :3]], {}),
        (VALUES, np.zeros((3, 3)), {}),
        (VALUES, np.zeros((3, 3)), {"Segment0_Name": "oedema"}),
    ],
    ids=["layers without segments", "singular label map", "singular segmentation"],
)
def test_an_unusable_nrrd_is_refused(tmp_path, voxels, directions, segments):
    header = {"space": "RAS", "space directions": np.array(directions), "space origin": np.zeros(3)}
    nrrd.write(str(path := tmp_path / "label.nrrd"), voxels, header | segments)
    with pytest.raises(CaseRefusedError, match="cannot be read as a segmentation"):
        read_labels(path, Geometry.of(nib.Nifti1Image(VALUES, AFFINE)), "brats2023", {})
