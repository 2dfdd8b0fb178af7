"""One small export through a ``Cohort``. ``tests/dicom`` has the whole bundles, and the many ways to fail."""

import numpy as np

from custom_components.cases import read_scan
from custom_components.sites import Cohort
from tests.preparation.exports import leaks, roles, write_examination


def test_an_export_becomes_a_registered_case_once(tmp_path):
    files = write_examination(tmp_path / "Zywicki")
    (case,) = Cohort(tmp_path / "Zywicki", output_dir=tmp_path / "out").cases
    assert roles(tmp_path / "out/prepared") == {1: "T1", 2: "T2", 3: "FLAIR", 4: "T1c"}
    np.testing.assert_allclose(np.array(case.transforms["FLAIR"])[:3, 3], (0, 6, 0), atol=1)
    assert read_scan(case).flags == ()
    assert len(case.dicom["T1c"].headers()) == len(files["T1c"])
    assert leaks(tmp_path / "out") == ["prepared/identities.csv"]

    stamps = [path.stat().st_mtime_ns for path in case.files]
    assert Cohort(tmp_path / "Zywicki", output_dir=tmp_path / "out").cases == [case]
    assert [path.stat().st_mtime_ns for path in case.files] == stamps


def test_cases_that_need_nothing_leave_no_folder(phantoms, tmp_path):
    read_scan(Cohort(phantoms, output_dir=tmp_path).cases[0])
    assert not list(tmp_path.iterdir())
