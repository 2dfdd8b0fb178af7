"""From exports and raw NIfTI to cases and masks, through the real bundles."""

import re
import shutil
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from custom_components.cases import read_label, read_scan
from custom_components.cases.schemes import encode
from custom_components.errors import InputError
from custom_components.preparation import dicom_case, extra, headers
from custom_components.preparation.heads import make_head
from custom_components.preparation.volume import Volume, rigid
from custom_components.sites import Cohort
from tests.preparation.exports import SECRETS, brain, correct, leaks, roles, write_examination
from tests.support import NAMES_2023, ROOT, run, save, table, voxels

USUAL = {1: "T1", 2: "T2", 3: "FLAIR", 4: "T1c"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def assembled(monkeypatch):
    """The names of the examinations that get registered."""
    names, assemble = [], dicom_case.assemble
    monkeypatch.setattr(dicom_case, "assemble", lambda case, *rest: names.append(case.name) or assemble(case, *rest))
    return names


def cohort(export="export", **settings):
    return Cohort(export, prepared_dir="prepared", **settings)


def dice(one, other):
    return 2 * np.sum((one > 0) & (other > 0)) / (np.sum(one > 0) + np.sum(other > 0))


def test_the_chain_prepares_a_zip_once_and_names_no_patient(tmp_path, assembled, capsys):
    named = {"T2": {"SeriesDescription": "t2_tse QUIRIN zywicki *23.09.1957"}}
    write_examination(tmp_path / "Zywicki 88417/scans", each=named)
    export = Path(shutil.make_archive("Zywicki_Quirin", "zip", base_dir="Zywicki 88417"))
    run("site_adaptation", "workflow", dataset_dir=export, output_dir="out", method="none")
    out = tmp_path / "out"
    (name,) = assembled
    assert re.fullmatch("case-[0-9a-f]{12}", name)
    assert [path.relative_to(out) for path in out.rglob("series.csv")] == [Path("prepared/series.csv")]
    mask = nib.as_closest_canonical(nib.load(out / f"vista/masks/{name}.nii.gz"))
    assert dice(mask.get_fdata(), brain().levels) > 0.8
    assert leaks(out) == ["prepared/identities.csv"]
    log = "".join(line for line in capsys.readouterr().out.splitlines() if "> dataset_dir" not in line)
    assert not any(secret in log.lower() for secret in SECRETS)
    assert '../prepared/report.html"' in (out / "vista/report.html").read_text()


def test_a_site_grows_and_links_a_patients_examinations(tmp_path, assembled, monkeypatch):
    export = tmp_path / "export"
    write_examination(export / "b", StudyDate="20240604")
    (first,) = cohort().cases
    write_examination(export / "a")
    opened, read_series = [], headers.read_series
    monkeypatch.setattr("custom_components.sites.export.read_series", lambda files: read_series(_noted(files, opened)))
    cases = {case.visit: case for case in cohort().cases}
    assert {path.parent.name for path in opened} == {"a"}
    assert (cases["day-91"].name, cases["day-0"].patient) == (first.name, first.patient)
    assert assembled == [first.name, cases["day-0"].name]

    moved = export.rename(tmp_path / "moved")
    (tmp_path / "prepared/identities.csv").unlink()
    again = {case.visit: case for case in cohort(moved).cases}
    assert again == cases
    assert len(assembled) == 2
    assert {str(header.StudyDate) for header in Cohort("prepared").cases[0].dicom["T1c"].headers()} < {
        "20240604",
        "20240305",
    }


def _noted(files, opened):
    for file in files:
        opened.append(file.path)
        yield file


def test_a_late_series_joins_its_examination_under_the_same_name(tmp_path):
    write_examination(tmp_path / "export", sequences=("T1", "T1c", "T2"))
    (before,) = cohort().cases
    assert "it has no FLAIR" in before.problem
    assert set(cohort(allow_missing=True).cases[0].images) == {"T1", "T1c", "T2"}
    write_examination(tmp_path / "export/late", sequences=("FLAIR",), StudyInstanceUID="1.2.3")
    (after,) = cohort().cases
    assert (after.name, after.problem, len(after.images)) == (before.name, None, 4)


def test_the_images_identify_series_whose_headers_say_nothing(tmp_path):
    blank = dict.fromkeys(("ContrastBolusAgent", "SeriesTime", "AcquisitionTime"))
    apart = {name: {"StudyInstanceUID": f"1.2.{number}"} for name, number in (("T1", 1), ("T1c", 2))}
    apart["T1c"]["SeriesNumber"] = 0
    write_examination(tmp_path / "export", each=apart, SeriesDescription="", **blank)
    (case,) = cohort().cases
    assert case.problem is None
    assert roles(tmp_path / "prepared") == {0: "T1c", 1: "T1", 2: "T2", 3: "FLAIR"}


def test_doubt_is_refused_until_series_csv_settles_it(tmp_path, assembled):
    lying = {"T1": {"SeriesDescription": "t1 post"}, "T1c": {"SeriesDescription": "t1 pre"}}
    write_examination(tmp_path / "export", each=lying, ContrastBolusAgent=None)
    prepared, settings = tmp_path / "prepared", {"dataset_dir": "export", "output_dir": "prepared"}
    with pytest.raises(SystemExit, match=r"looks contrast-enhanced; set the roles in .*series\.csv"):
        run("scan_preparation", **settings)
    assert roles(prepared) == USUAL | {1: "?", 4: "?"}
    assert not list(prepared.glob("cases/*"))

    correct(prepared, {1: "t1", 4: "T1ce"})
    assert "run scan_preparation again" in Cohort(prepared).cases[0].problem
    for _ in range(2):
        run("scan_preparation", **settings)
        assert roles(prepared) == USUAL
    assert len(assembled) == 2
    assert read_scan(Cohort(prepared).cases[0]).flags == ()

    correct(prepared, dict.fromkeys(USUAL, "ignore"))
    with pytest.raises(InputError, match="no MR examination"):
        cohort()


def test_bad_examinations_and_zips_do_not_stop_a_good_one(tmp_path):
    export = tmp_path / "export"
    write_examination(export / "good")
    write_examination(export / "mixed", sequences=("T1", "T1c"), PatientID="A100")
    write_examination(export / "mixed", sequences=("T2", "FLAIR"), PatientID="B200")
    write_examination(export / "gap", PatientID="C300")["T2"][20].unlink()
    cut = write_examination(export / "cut", PatientID="D400")["T1c"][-1]
    cut.write_bytes(cut.read_bytes()[:-100])
    (export / "good/empty.dcm").touch()
    with zipfile.ZipFile(export / "Zywicki.zip", "w") as archive:
        archive.write(cut, "../escaped.dcm")
    before = {path: path.read_bytes() for path in export.rglob("*") if path.is_file()}
    with pytest.raises(SystemExit, match="6 of the cases could not be used"):
        run("source_unet", dataset_dir=export, output_dir="out")
    rows = table(tmp_path / "out/cases.csv")
    assert [row["status"] for row in rows].count("ok") == len(list(tmp_path.glob("out/masks/*"))) == 1
    causes = ("no T2 or FLAIR.*another patient", "no T1 or T1c.*another patient", "slices is missing")
    for cause in (*causes, f"{cut.name} is truncated", "empty.dcm", "lead out of its folder"):
        assert sum(bool(re.search(cause, row["message"])) for row in rows) == 1, cause
    assert leaks(tmp_path / "out") == ["prepared/identities.csv"]
    assert before == {path: path.read_bytes() for path in export.rglob("*") if path.is_file()}


def test_without_the_extra_the_error_gives_the_install_command(tmp_path, monkeypatch):
    write_examination(tmp_path / "export", sequences=("T1",))
    head = make_head(0, spacing=4)
    for name, volume in zip(NAMES_2023, head.image, strict=True):
        save(tmp_path / f"raw/head-{name}.nii", volume, head.affine)
    monkeypatch.setattr(extra, "_MODULES", ("not_installed",))
    for folder in ("export", "raw"):
        with pytest.raises(SystemExit, match=re.escape('pip install ".[dicom]"')):
            run("scan_preparation", dataset_dir=folder, output_dir="out")


def test_a_saved_bundle_strips_raw_nifti(tmp_path):
    head = make_head(1, spacing=3)
    for name, volume in zip(NAMES_2023, head.image, strict=True):
        save(tmp_path / f"raw/head-{name}.nii", volume, head.affine)
    run(ROOT / "tests/stored/0.2.0/trained", dataset_dir="raw", output_dir="out")
    (row,) = table(tmp_path / "out/cases.csv")
    assert "skull-stripped" in row["message"]
    assert voxels(tmp_path / "out/masks/head.nii.gz").shape == head.brain.shape
    assert dice(voxels(tmp_path / "out/prepared/cases/head/head-t2w.nii.gz"), head.brain) > 0.9
    assert [row["case"] for row in table(tmp_path / "out/prepared/cases.csv")] == ["head"]


def test_a_studys_trials_share_one_preparation(tmp_path):
    head = brain()
    for name, image in zip(NAMES_2023, head.image, strict=True):
        save(tmp_path / f"raw/a-{name}.nii", image, rigid((0, 0, 0), (500 * (name == "t2w"), 0, 0)) @ head.affine)
    save(tmp_path / "raw/a-seg.nii", encode(head.levels, "brats2023"), head.affine)
    run("vista_tta", "compare", dataset_dir="raw", output_dir="out", methods=["none"], seeds=2)
    assert list(tmp_path.rglob("prepared")) == [tmp_path / "out/prepared"]
    assert all(float(row["dice"]) > 0.8 for row in table(tmp_path / "out/scores.csv") if row["region"] == "WT")


@pytest.mark.parametrize("moved", ["t2f", "t1c"])
def test_a_stripped_case_is_registered_and_its_label_follows(tmp_path, moved):
    head, motion = brain(), rigid((0, 0, 8), (9, -6, 3))
    for name, image in zip(NAMES_2023, head.image, strict=True):
        volume = Volume(image, head.affine)
        save(tmp_path / f"raw/a-{name}.nii", *(volume.moved(motion).linear(volume.grid) if name == moved else volume))
    save(tmp_path / "raw/a-seg.nii", encode(head.levels, "brats2023"), head.affine)
    truth = Volume(head.levels, head.affine)
    truth = truth.moved(motion).nearest(truth.grid) if moved == "t1c" else truth

    (case,) = cohort("raw").cases
    scan = read_scan(case)
    assert (scan.flags, scan.notes[0][:20]) == ((), "prepared: registered")
    assert dice(read_label(case, scan.geometry), truth.voxels) > 0.9
    run("scan_preparation", dataset_dir="raw", output_dir="prepared")
    (kept,) = Cohort("prepared").cases
    assert np.array_equal(read_label(kept, scan.geometry), read_label(case, scan.geometry))
