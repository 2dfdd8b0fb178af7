import gzip
import itertools

import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from custom_components.cases import SCHEMES, find_cases, read_label, read_scan, write_nifti
from custom_components.cases.schemes import encode
from custom_components.errors import CaseRefusedError
from custom_components.transforms import Grid
from tests.support import changed, in_metres, phantom, save, write_case

IMAGE, LEVELS, AFFINE = phantom()
GRID = Grid([48, 48, 48], [4, 4, 4])
ORIENTATIONS = [
    np.column_stack([axes, signs])
    for axes in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def network_input(folder, **options):
    scan = read_scan(*find_cases(folder), **options)
    return GRID(scan)[0]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return network_input(write_case(tmp_path_factory.mktemp("clean")))


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_every_axis_order_reads_the_same_and_is_written_back(tmp_path, clean, orientation):
    write_case(tmp_path, "case-{}.nii", edit=lambda image: image.as_reoriented(orientation))
    assert torch.equal(network_input(tmp_path), clean)
    geometry = read_scan(*find_cases(tmp_path)).geometry
    write_nifti(tmp_path / "out.nii.gz", geometry.to_file(encode(LEVELS, "brats2023")), geometry.header)
    written, label = nib.load(tmp_path / "out.nii.gz"), nib.load(tmp_path / "case-seg.nii")
    np.testing.assert_array_equal(written.dataobj, label.dataobj)
    np.testing.assert_array_equal(written.affine, label.affine)


OBLIQUE = nib.affines.from_matvec(Rotation.from_euler("xyz", [12, -9, 20], degrees=True).as_matrix()) @ AFFINE
FORMS = {
    "uint16": changed(lambda voxels: voxels.astype(np.uint16)),
    "float64": changed(lambda voxels: voxels * 1e-4),
    "big-endian": lambda image: nib.Nifti1Image(image.dataobj, AFFINE, image.header.as_byteswapped(">")),
    "slope and intercept": lambda image: image.header.set_slope_inter(0.25, -1024),
    "NIfTI-2": changed(kind=nib.Nifti2Image),
    "trailing axis": changed(lambda voxels: voxels[..., None]),
    "NaN background": changed(lambda voxels: np.where(voxels == 0, np.nan, voxels)),
    "z-scored": changed(lambda voxels: (voxels - voxels.mean()) / voxels.std()),
    "padded": changed(lambda voxels: np.pad(voxels, [(3, 0), (1, 8), (0, 5)])),
    "oblique": changed(affine=OBLIQUE),
    "metres": in_metres,
}


@pytest.mark.parametrize("form", FORMS)
def test_storage_does_not_change_what_the_network_sees(tmp_path, clean, form):
    torch.testing.assert_close(
        network_input(write_case(tmp_path, scheme=None, edit=FORMS[form])), clean, atol=1e-4, rtol=0
    )


def test_sequences_may_differ_in_axis_order(tmp_path, clean):
    save(
        write_case(tmp_path) / "case-t2w.nii.gz", IMAGE[2], AFFINE, lambda image: image.as_reoriented(ORIENTATIONS[29])
    )
    assert torch.equal(network_input(tmp_path), clean)
    assert not read_scan(*find_cases(tmp_path)).notes


def test_a_sequence_on_another_grid_is_resampled_and_noted(tmp_path, clean):
    finer = AFFINE @ nib.affines.from_matvec(np.diag([1, 1, 0.5]), [0, 0, -0.25])
    save(write_case(tmp_path) / "case-t2f.nii.gz", IMAGE[3].repeat(2, axis=2), finer)
    torch.testing.assert_close(network_input(tmp_path), clean, atol=1e-4, rtol=0)
    assert read_scan(*find_cases(tmp_path)).notes == ("FLAIR was resampled onto the grid of T1c",)


def test_a_smaller_field_of_view_and_negative_values_are_kept(tmp_path):
    flair = (IMAGE[3] - 300) * (IMAGE[3] != 0)
    save(write_case(tmp_path) / "case-t2f.nii.gz", flair[:, :, :25], AFFINE)
    scan = read_scan(*find_cases(tmp_path))
    flair[:, :, 25:] = 0
    np.testing.assert_allclose(scan.image[3], flair[scan.box], atol=1e-3)


def damage(path, change):
    path.write_bytes(change(path.read_bytes()))


def declare_shape(path, shape):
    header = nib.load(path).header
    header.set_data_shape(shape)
    path.write_bytes(gzip.compress(header.binaryblock + bytes(4)))


FAULTS = {
    "no T2 was found": lambda path: path.unlink(),
    "t2w.nii.gz is truncated": lambda path: damage(path, lambda data: data[:-3000]),
    "t2w.nii.gz is truncated or damaged": lambda path: damage(path, lambda data: data[:-8] + bytes(4) + data[-4:]),
    "t2w.nii.gz cannot be read as NIfTI": lambda path: path.write_text("a note"),
    "T2 .* is blank": lambda path: save(path, 0 * IMAGE[2], AFFINE),
    "T1 and T2 are the same image": lambda path: save(path, IMAGE[0], AFFINE),
    "register": lambda path: save(path, IMAGE[2], nib.affines.from_matvec(np.eye(3), [60, 0, 0]) @ AFFINE),
    "skull-strip": lambda path: save(path, IMAGE[2] + np.random.default_rng(0).random(LEVELS.shape), AFFINE),
    "lie apart": lambda path: save(path, IMAGE[2], nib.affines.from_matvec(np.eye(3), [600, 0, 0]) @ AFFINE),
    "T2 are the same image": lambda path: (path.unlink(), path.symlink_to("case-t1c.nii.gz")),
    "over the limit of": lambda path: declare_shape(path, (700, 700, 700)),
    "over the limit": lambda path: declare_shape(path, (2000, 2000, 2000)),
    "no head": lambda path: save(path, IMAGE[2], np.diag([400, 400, 400, 1])),
    "holds 2 volumes": lambda path: save(path, np.stack([IMAGE[2]] * 2, axis=3), AFFINE),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_case_is_refused_with_its_cause(tmp_path, message):
    FAULTS[message](write_case(tmp_path) / "case-t2w.nii.gz")
    with pytest.raises(CaseRefusedError, match=message):
        network_input(tmp_path)


@pytest.mark.parametrize(("gap", "scalp"), [(0, 500), (60, 500), (None, 900)])
def test_a_skull_is_noticed_on_a_small_head(tmp_path, gap, scalp):
    """Scalp over dark bone, or bright fat right on the brain. The air is zero, and the head is under 1,500 ml."""
    image = np.pad(IMAGE, [(0, 0), *[(6, 6)] * 3])
    depth = ndimage.distance_transform_edt(image[0] == 0)
    image[:, (depth > 0) & (depth <= 4)] = scalp
    if gap is not None:
        image[:, (depth > 0) & (depth <= 2)] = gap
    for name, volume in zip(NEW, image, strict=True):
        save(tmp_path / f"child-{name}.nii", volume, np.diag([3, 3, 3, 1]))
    with pytest.raises(CaseRefusedError, match=r"scalp and bone.*docs/raw-scans\.md"):
        network_input(tmp_path)


def test_signal_wider_than_any_brain_is_refused(tmp_path):
    with pytest.raises(CaseRefusedError, match="no brain"):
        network_input(write_case(tmp_path, edit=changed(affine=np.diag([4, 12, 1, 1]))))


def test_an_allowed_missing_sequence_is_zero(tmp_path, clean):
    image = network_input(write_case(tmp_path, names=("t1n", None, "t2w", "t2f")), allow_missing=True)
    assert not image[1].any()
    assert torch.equal(image[[0, 2, 3]], clean[[0, 2, 3]])


def test_a_mask_keeps_the_geometry_and_no_free_text(tmp_path):
    source = nib.Nifti1Image(IMAGE[0], None)
    source.set_qform(OBLIQUE, code=1)
    source.set_sform(AFFINE, code=4)
    source.header.set_xyzt_units("mm", "sec")
    source.header.set_slope_inter(2, 5)
    for field in ("descrip", "aux_file", "db_name", "intent_name"):
        source.header[field] = b"Patient Name"
    source.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Patient Name"))
    write_nifti(tmp_path / "mask.nii.gz", LEVELS, source.header)
    mask = nib.load(tmp_path / "mask.nii.gz")
    assert np.asanyarray(mask.dataobj).dtype == np.uint8
    np.testing.assert_array_equal(mask.dataobj, LEVELS)
    np.testing.assert_equal(mask.get_qform(coded=True), source.get_qform(coded=True))
    np.testing.assert_equal(mask.get_sform(coded=True), source.get_sform(coded=True))
    assert mask.header.get_xyzt_units() == ("mm", "sec")
    assert b"Patient" not in gzip.decompress((tmp_path / "mask.nii.gz").read_bytes())


def read_values(folder, stem, names, values, scheme=None):
    label = np.zeros(LEVELS.shape, dtype=np.float32)
    label[20, 20, : len(values)] = values
    save(write_case(folder, stem + "-{}.nii", names, scheme=None) / f"{stem}-seg.nii", label, AFFINE)
    (case,) = find_cases(folder, scheme)
    return read_label(case, read_scan(case).geometry)[20, 20, : len(values)].tolist()


OLD, NEW = ("t1", "t1ce", "t2", "flair"), ("t1n", "t1c", "t2w", "t2f")


@pytest.mark.parametrize(
    ("stem", "names", "values", "scheme", "levels"),
    [
        ("a", OLD, [1.0000153, 2, 4], None, [2, 1, 3]),
        ("a", OLD, [1, 2], None, [2, 1]),
        ("a", NEW, [1, 2, 3], None, [2, 1, 3]),
        ("BraTS-GLI-1", NEW, [1, 2, 3, 4], None, [2, 1, 3, 0]),
        ("BraTS-MET-1", NEW, [1, 2, 3, 4], None, [2, 1, 3, 0]),
        ("a", NEW, [1], "brats2023", [2]),
        ("BraTS-PED-1", NEW, [1, 2, 3, 4], None, [3, 2, 2, 1]),
        ("a", OLD, [1, 2, 3], "decathlon", [1, 2, 3]),
    ],
)
def test_label_schemes(tmp_path, stem, names, values, scheme, levels):
    assert read_values(tmp_path, stem, names, values, scheme) == levels


@pytest.mark.parametrize(
    ("stem", "names", "values", "scheme", "message"),
    [
        ("a", OLD, [1, 2, 3], None, "set label_scheme"),
        ("a", NEW, [1, 2, 3, 4], None, "brats2024 or ped2024"),
        ("BraTS-PED-1", NEW, [1, 2, 3], None, "set label_scheme"),
        ("a", NEW, [1, 4], "brats2023", r"values \[1, 4\]"),
        ("a", NEW, [0.5], None, "not whole numbers"),
    ],
)
def test_labels_are_never_guessed(tmp_path, stem, names, values, scheme, message):
    with pytest.raises(CaseRefusedError, match=message):
        read_values(tmp_path, stem, names, values, scheme)


def test_output_values():
    written = {scheme: encode(np.arange(4), scheme).tolist() for scheme in SCHEMES}
    assert written == {
        "brats2021": [0, 2, 1, 4],
        "brats2023": [0, 2, 1, 3],
        "brats2024": [0, 2, 1, 3],
        "ped2024": [0, 4, 2, 1],
        "decathlon": [0, 1, 2, 3],
    }
