"""The workspaces are read here as ITK-SNAP's source reads them, and their images by ITK."""

from xml.etree import ElementTree

import nibabel as nib
import numpy as np
import pytest
import SimpleITK

from custom_components.annotation import draft_path, write_draft
from custom_components.annotation.itksnap import workspace_path
from custom_components.annotation.viewers import slicer_position
from custom_components.cases import Geometry, find_cases, read_scan
from custom_components.errors import InputError
from custom_components.label_app.options import read_budget, read_count
from custom_components.sites import Site
from custom_components.workflows.annotator_files import write_workspace
from tests.support import phantom, save, write_case

TURNS = {"RAS": [[0, 1], [1, 1], [2, 1]], "LPI": [[0, -1], [1, -1], [2, -1]], "sagittal": [[2, 1], [0, -1], [1, -1]]}


def registry(element):
    return {child.get("key"): registry(child) if child.tag == "folder" else child.get("value") for child in element}


@pytest.mark.parametrize(("turn", "is_4d"), [("RAS", False), ("LPI", True), ("sagittal", False)])
def test_a_workspace_opens_the_sequences_and_the_draft_and_marks_its_slices(tmp_path, turn, is_4d):
    def turned(image):
        return image.as_reoriented(TURNS[turn])

    scans, site, (image, _, affine) = tmp_path / "scans & <more>", Site(tmp_path / "out"), phantom()
    if is_4d:
        save(scans / "case.nii.gz", np.moveaxis(image, 0, 3), affine, turned)
    else:
        write_case(scans, edit=turned)
    scan = read_scan(find_cases(scans, sequence_order="T1,T1c,T2,FLAIR")[0])
    planes = dict.fromkeys((25, 12), np.full(scan.geometry.shape[:2], 3))
    write_draft(draft_path(site.path, "case", 2), planes, scan.geometry, "brats2021")
    write_workspace(site, "case", scan, 2, list(planes), "brats2021")

    path = workspace_path(site.path, "case", 2)
    content = registry(ElementTree.parse(path).getroot())
    assert content["SaveLocation"] == path.parent.as_posix()
    layers = [content["Layers"][f"Layer[{number:03d}]"] for number in range(5)]
    assert [layer["Role"] for layer in layers] == ["MainRole", *["OverlayRole"] * 3, "SegmentationRole"]
    titles = [layer["LayerMetaData"]["CustomNickName"] for layer in layers[:4]]
    assert titles == ["T1c: correct axial slice 13, 26", "T1", "T2", "FLAIR"]
    assert layers[0]["AbsolutePath"].startswith((site.path if is_4d else scans).as_posix())
    for layer, volume in zip(layers, image[[1, 0, 2, 3]], strict=False):
        np.testing.assert_allclose(nib.as_closest_canonical(nib.load(layer["AbsolutePath"])).dataobj, volume, atol=1)
    main, draft = (SimpleITK.ReadImage(layers[at]["AbsolutePath"]) for at in (0, 4))
    for fact in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(main, fact)() == pytest.approx(getattr(draft, fact)())

    settings = layers[0]["ProjectMetaData"]
    assert settings["Files"]["Grey"]["Dimensions"] == " ".join(map(str, main.GetSize()))
    labels = [settings["IRIS"]["LabelTable"][f"Element[{number}]"] for number in range(3)]
    assert {one["Index"]: one["Label"] for one in labels} == {
        "1": "non-enhancing core",
        "2": "oedema",
        "4": "enhancing tumour",
    }
    notes = content["Annotations"]["Annotations"]
    for number, index in enumerate((12, 25)):
        note = notes[f"Element[{number}]"]
        voxel = [int(float(text)) for text in note["Pos"].split()]
        assert (voxel[int(note["Plane"])], draft.GetPixel(voxel)) == (index, 4)


def geometry(affine):
    return Geometry.of(nib.Nifti1Image(np.zeros((20, 20, 20), np.uint8), np.array(affine, float)))


def test_slicers_position_is_the_slices_height():
    assert slicer_position(geometry([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 2, -30], [0, 0, 0, 1]]), 4) == "S -22.0 mm"
    assert slicer_position(geometry([[0, 0, 1, 0], [0, -1, 0, 9], [-3, 0, 0, 12], [0, 0, 0, 1]]), 4) == "S 0.0 mm"
    tilted = [[1, 0, 0, 0], [0, 0.8, -0.6, 0], [0, 0.6, 0.8, 10], [0, 0, 0, 1]]
    assert slicer_position(geometry(tilted), 4) == "tilted, 12.0 mm"


def test_numbers_as_slicer_sends_them():
    assert [repr(read_budget(value)) for value in (1, 1.0, "1", 10.0, "0.05", "")] == [*"111", "10", "0.05", "None"]
    assert [repr(read_count("steps", value)) for value in (8.0, "8", 0, "")] == ["8", "8", "None", "None"]
    for value in ("many", 2.5, -1, "1,000", "nan"):
        with pytest.raises(InputError, match="steps is"):
            read_count("steps", value)
