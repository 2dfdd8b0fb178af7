"""Whatever form a case comes in, every bundle gives the same labels at the same places in the world."""

import itertools
import shutil
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.support import NAMES_2023, changed, chosen, in_metres, masks, phantom, run, save, table, voxels, write_case

IMAGE, LEVELS, AFFINE = phantom()
NAMINGS = [NAMES_2023, ("t1", "t1ce", "t2", "flair"), ("T1", "T1GD", "T2", "FLAIR")]
TILT = nib.affines.from_matvec(Rotation.from_euler("xyz", [12, -9, 20], degrees=True).as_matrix())


def in_world(path, affine=AFFINE):
    """A label map's values at the centres of the clean phantom's voxels."""
    image = nib.load(path)
    scale = 1000 if image.header.get_xyzt_units()[0] == "meter" else 1
    to_file = np.linalg.inv(np.diag([scale] * 3 + [1]) @ image.affine) @ affine
    indices = np.floor(nib.affines.apply_affine(to_file, np.argwhere(LEVELS >= 0)) + 0.501).astype(int)
    inside = ((indices >= 0) & (indices < image.shape)).all(axis=1)
    assert image.get_data_dtype() == np.uint8
    return (voxels(path)[tuple((indices * inside[:, None]).T)] * inside).reshape(LEVELS.shape)


FORMS = {
    "clean": None,
    "Zoë v1.2 turned": lambda image: image.as_reoriented([[2, -1], [0, -1], [1, 1]]),
    "oblique": changed(affine=TILT @ AFFINE),
    "metres": in_metres,
    "cropped": lambda image: image.slicer[2:, 1:-1, 2:],
    "big-endian": lambda image: nib.Nifti1Image(image.dataobj, AFFINE, image.header.as_byteswapped(">")),
    "intercept": lambda image: image.header.set_slope_inter(0.25, -1024),
    "two": changed(lambda voxels: voxels[..., None].astype(np.uint16), kind=nib.Nifti2Image),
    "nan": changed(lambda voxels: np.where(voxels == 0, np.nan, voxels)),
    "z-scored": changed(lambda voxels: (voxels - voxels.mean()) / voxels.std()),
}
FAULTS = {"lacking": "no FLAIR", "short": "truncated", "huge": "over the limit"}


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    root = tmp_path_factory.mktemp("hospital")
    for (name, edit), names in zip(FORMS.items(), itertools.cycle(NAMINGS), strict=False):
        write_case(root / "ward" / name, name + "_{}.nii", names, None, edit)
    save(root / "stacked.NII.GZ", np.moveaxis(IMAGE[::-1], 0, 3), AFFINE)
    for number, volume in enumerate(IMAGE[::-1]):
        save(root / f"numbered_000{number}.nii.gz", volume, AFFINE)
    write_case(root, "regridded-{}.nii", scheme=None)
    save(
        root / "regridded-t2f.nii",
        IMAGE[3].repeat(2, 2),
        AFFINE @ nib.affines.from_matvec(np.diag([1, 1, 0.5]), [0, 0, -0.25]),
    )
    for name in FAULTS:
        write_case(root, name + "_x-{}.nii", scheme=None)
    (root / "lacking_x-t2f.nii").unlink()
    (root / "short_x-t2f.nii").write_bytes((root / "short_x-t2f.nii").read_bytes()[:9000])
    header = nib.load(root / "huge_x-t1n.nii").header.copy()
    header.set_data_shape((2000, 2000, 2000))
    (root / "huge_x-t1n.nii").write_bytes(header.binaryblock + bytes(4))
    (root / "._clean_t1n.nii").write_text("x")
    return root


@pytest.mark.parametrize("bundle", ["source_unet", "vista_tta", "sfada_net", "rugs_selection"])
def test_every_form_in_every_bundle(bundle, hospital, trained, tmp_path, capsys):
    own = {
        "source_unet": {"source_bundle": trained / "bundle"},
        "vista_tta": {"source_bundle": trained / "bundle", "episodic": True},
        "rugs_selection": {"budget": "all", "method": "entropy", "evaluator#pictures": False},
    }
    with pytest.raises(SystemExit) as stop:
        run(bundle, dataset_dir=hospital, sequence_order="FLAIR,T2,T1c,T1", output_dir="out", **own.get(bundle, {}))
    announced = capsys.readouterr().out.splitlines()[:3]
    assert announced[0] == "2 of the 16 cases cannot be used:"
    assert [line.split("_x")[0].strip() for line in announced[1:]] == ["huge", "lacking"]
    reasons = dict(line.strip().split("_x: ") for line in stop.value.code.splitlines()[1:])
    assert {name: cause in reasons[name] for name, cause in FAULTS.items()} == dict.fromkeys(reasons, True)

    folder = tmp_path / "out" / ("drafts" if bundle == "rugs_selection" else "masks")
    clean = voxels(folder / "clean.nii.gz")
    assert {0, 2, 3} <= set(np.unique(clean)) <= {0, 1, 2, 3}
    assert 2 * ((clean > 0) & (LEVELS > 0)).sum() > 0.6 * ((clean > 0).sum() + (LEVELS > 0).sum())
    for name in [*FORMS, "stacked", "numbered", "regridded"]:
        found = in_world(folder / f"{name}.nii.gz", TILT @ AFFINE if name == "oblique" else AFFINE)
        assert (found != clean).sum() <= 2, name  # a probability of one half can round either way


@settings(max_examples=12)
@given(
    axes=st.permutations(range(3)),
    signs=st.tuples(*[st.sampled_from([1, -1])] * 3),
    split=st.tuples(*[st.integers(1, 2)] * 3),
    margins=st.tuples(*[st.tuples(st.integers(0, 2), st.integers(0, 5))] * 3),
    names=st.sampled_from(NAMINGS),
    pattern=st.sampled_from(["a b.c-{}.nii", "HGG/é/é_{}.NII.GZ", "x/{}.nii"]),
)
def test_orientation_spacing_crop_and_naming_do_not_matter(trained, axes, signs, split, margins, names, pattern):
    def edit(image):
        array = np.pad(np.asarray(image.dataobj), [(0, after) for _, after in margins])
        for axis, factor in enumerate(split):
            array = array.repeat(factor, axis)
        finer = nib.affines.from_matvec(np.diag(1 / np.array(split)), (1 / np.array(split) - 1) / 2)
        cropped = nib.Nifti1Image(array, AFFINE @ finer).slicer[tuple(slice(before, None) for before, _ in margins)]
        return cropped.as_reoriented(np.column_stack([axes, signs]))

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_case(write_case(root / "data", "0-{}.nii", scheme=None), pattern, names, None, edit)
        run("source_unet", source_bundle=trained / "bundle", dataset_dir=root / "data", output_dir=root / "out")
        clean, other = map(in_world, sorted((root / "out/masks").iterdir()))
    # On a finer grid, a voxel at a region's edge is sampled off its centre.
    assert (clean != other).sum() <= (0 if split == (1, 1, 1) else 0.25 * (clean > 0).sum())
    np.testing.assert_allclose(*(np.argwhere(mask).mean(axis=0) for mask in (clean, other)), atol=0.4)


def test_a_data_list_serves_every_stage(phantoms, slice_model, tmp_path):
    rows = [f"{folder.name};{folder}" for folder in sorted(phantoms.iterdir())]
    (tmp_path / "cases.csv").write_text("\n".join(["Cases;", "ID;Folder", *rows]), encoding="utf-8-sig")
    for name, data in (("listed", "cases.csv"), ("found", phantoms)):
        given = {"dataset_dir": data, "source_bundle": slice_model}
        run("rugs_selection", **given, budget=3, output_dir=f"{name}/chosen")
        inputs = {"selection": f"{name}/chosen", "annotations_dir": data, "max_iterations": 1}
        run("sfada_net", "adapt", **given, **inputs, output_dir=f"{name}/model")
        run(tmp_path / name / "model/bundle", "inference", "evaluate", dataset_dir=data, output_dir=f"{name}/out")
    assert chosen(tmp_path / "listed/chosen") == chosen(tmp_path / "found/chosen")
    assert table(tmp_path / "listed/out/metrics.csv") == table(tmp_path / "found/out/metrics.csv")


def test_a_missing_sequence_runs_only_if_asked_and_declared(quick, tmp_path):
    write_case(tmp_path / "data", names=("t1n", "t1c", None, "t2f"))
    quick |= {"dataset_dir": "data", "allow_missing": True}
    run("vista_tta", **quick)
    assert table(tmp_path / "out/cases.csv")[0]["message"].startswith("segmented without T2")
    assert masks(tmp_path / "out")["case.nii.gz"].any()
    source = shutil.copytree(quick["source_bundle"], tmp_path / "undeclared")
    metadata = source / "configs/metadata.json"
    metadata.write_text(metadata.read_text().replace('missing_sequence": true', 'missing_sequence": false'))
    with pytest.raises(SystemExit, match="sequence_dropout"):
        run("vista_tta", **quick | {"source_bundle": source, "output_dir": "other"})
