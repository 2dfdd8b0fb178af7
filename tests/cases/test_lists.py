import codecs
import json

import numpy as np
import pytest

from custom_components.cases import find_cases, read_scan
from custom_components.cases.discovery import case_of
from custom_components.errors import CaseRefusedError, InputError
from custom_components.tables import read_table, write_table
from tests.support import phantom, save, write_case

FILES = {name: [f"scans/{name}-{part}.nii" for part in ("t1n", "t1c", "t2w", "t2f", "seg")] for name in ("Zoë 1", "b")}
ROWS = [["case", "t1", "t1c", "t2", "flair", "label"], *([name, *files] for name, files in FILES.items())]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    for name in FILES:
        write_case(root / "scans", name + "-{}.nii")
    return root


def listed(folder, content, name="list.csv", **options):
    (folder / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return find_cases(folder / name, **options)


def lines(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


TABLES = {
    "plain": lines(ROWS),
    "semicolons and a byte-order mark": "\ufeff" + lines(ROWS, ";", "\r\n"),
    "tabs": lines(ROWS, "\t"),
    "a title and empty rows": "sep=;\nOur cases, 2026;;\n;;;\n" + lines(ROWS, ";", "\n;;;;;\n\n"),
    "other headings": lines([["Case ID", "T1w path", "T1CE", "T2_file", "FLAIR", "Segmentation"], *ROWS[1:]], ", "),
    "quotes and backslashes": lines([[f'"{cell}"' for cell in row] for row in ROWS]).replace("/", "\\"),
    "another order and no names": lines([[*row[:0:-1], "note"] for row in ROWS]),
    "a row for each file": lines([["path"], *([path] for files in FILES.values() for path in files)]),
    "a title like a heading": "Scans,,,,,\n" + lines(ROWS),
    "named rows for each file": lines([["id", "file"], *([name, path] for name in FILES for path in FILES[name])]),
    "a repeated row": lines([*ROWS, ROWS[1]]),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_gives_the_folders_cases(folder, form):
    assert listed(folder, TABLES[form]) == find_cases(folder / "scans")


@pytest.mark.parametrize("wrap", [lambda items: items, lambda items: {"Training": items[:1], "test": items[1:]}])
def test_a_json_list_gives_the_folders_cases(folder, wrap):
    items = [{"image": files[3::-1], "label": files[4], "fold": 0} for files in FILES.values()]
    assert listed(folder, wrap(items), "list.json") == find_cases(folder / "scans")


def test_unnamed_files_take_the_declared_order(tmp_path):
    image, _, affine = phantom()
    paths = [save(tmp_path / f"p/{letter}.nii", volume, affine) for letter, volume in zip("dcba", image, strict=True)]
    save(tmp_path / "whole.nii", np.moveaxis(image, 0, 3), affine)
    content = {"training": [{"image": list(map(str, paths)), "id": "../p"}], "test": ["./whole.nii"]}
    assert all("sequence_order" in case.problem for case in listed(tmp_path, content, "list.json"))
    first, second = listed(tmp_path, content | {"modality": ["T1", "T1c", "T2", "FLAIR"]}, "list.json")
    assert (first.name, second.name) == ("_._p", "whole")
    assert [source.path for source in first.images.values()] == paths
    np.testing.assert_array_equal(read_scan(first).image, read_scan(second).image)
    assert case_of(tmp_path / "whole.nii", "T1,T1c,T2,FLAIR") == second


def test_only_a_listed_order_counts_and_names_must_agree_with_it(tmp_path):
    names = ["pre", "post", "t2", "flair"]
    write_case(tmp_path / "p", "{}.nii", names, None)
    content = [{"image": [f"p/{name}.nii" for name in names]}]
    (case,) = listed(tmp_path, content, "list.json", sequence_order="T1,T1c,T2,FLAIR")
    assert [source.path.stem for source in case.images.values()] == names
    assert "named like T2" in listed(tmp_path, content, "list.json", sequence_order="T1,T1c,FLAIR,T2")[0].problem
    write_case(tmp_path / "q", "{}.nii", "abcd", None)
    assert "could each be" in listed(tmp_path, "folder\nq", sequence_order="T1,T1c,T2,FLAIR")[0].problem


def test_one_name_for_two_cases_gives_two_outputs(folder):
    assert [case.name for case in listed(folder, lines([ROWS[0], *(["x", *row[1:]] for row in ROWS[1:])]))] == [
        "x",
        "x_2",
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["a", *FILES["b"][:3], "scans/lost.nii"], r"lost\.nii cannot be read"),
        (["a", *FILES["b"][:3], "~lost.nii"], r"~lost\.nii cannot be read"),
        (["a", *FILES["b"][:3], ""], "no FLAIR"),
        (["a", *FILES["b"][:3], FILES["b"][0]], "named like T1, but the data list gives it as FLAIR"),
        (["a"], "names no scan"),
        (["a", "", "", "", "", FILES["b"][4]], "names no scan"),
    ],
)
def test_a_faulty_row_refuses_its_case_alone(folder, row, message):
    faulty, sound = listed(folder, lines([ROWS[0], row, ROWS[2]]))
    with pytest.raises(CaseRefusedError, match=message):
        read_scan(faulty)
    assert read_scan(sound).image.any()


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (lines(ROWS[1:]), "list.csv", "no row that names the columns T1, T1c"),
        (lines([[*ROWS[0], "T1ce"]]), "list.csv", "two columns could each be T1c"),
        ("{", "list.json", "cannot be read as JSON"),
        ({"cases": []}, "list.json", "lists no case"),
        ([{"image": 3}], "list.json", "item 1: expected paths"),
    ],
)
def test_an_unclear_list_is_an_error(folder, content, name, message):
    with pytest.raises(InputError, match=message):
        listed(folder, content, name)


def test_any_file_leads_to_its_case(folder):
    assert case_of(folder / FILES["b"][2]).images == find_cases(folder / "scans")[1].images


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_a_table_in_any_of_excels_encodings(folder, encoding):
    (folder / "list.csv").write_bytes(lines(ROWS, ";", "\r\n").encode(encoding))
    assert find_cases(folder / "list.csv") == find_cases(folder / "scans")


@pytest.mark.parametrize("name", ["é", "Müller", "Åsa Ødegård", "Muñoz", "Françoise", "Šimon", "O’Brien"])
def test_our_tables_survive_excel(tmp_path, name):
    write_table(path := tmp_path / "a.csv", ["case"], [{"case": name}])
    assert path.read_bytes().startswith(codecs.BOM_UTF8)  # or Excel would read it as Windows-1252
    for encoding in ("utf-8-sig", "utf-8", "cp1252", "utf-16"):
        path.write_bytes(f"case\r\n{name}\r\n".encode(encoding))
        assert read_table(path, ["case"]) == [(2, {"case": name})]


@pytest.mark.parametrize("order", [(1, 0, 2, 3), (0, 1, 3, 2), (0, 1, 2, 4)])
def test_columns_must_agree_with_names(folder, order):
    (case,) = listed(folder, lines([ROWS[0], ["a", *(FILES["b"][index] for index in order)]]))
    assert "but the data list gives it as" in case.problem


@pytest.mark.parametrize(
    ("heading", "visits", "expected"),
    [
        ("Session", ("a", "b"), [("P_a", "a"), ("P_b", "b")]),
        ("Study date", ("01/02/2024", "13/02/2024"), [("P_2024-02-01", "2024-02-01"), ("P_2024-02-13", "2024-02-13")]),
        ("date", ("2/1/2024", "2/13/2024"), [("P_2024-02-01", "2024-02-01"), ("P_2024-02-13", "2024-02-13")]),
        ("date", ("1 Feb 2024", "45335"), [("P_2024-02-01", "2024-02-01"), ("P_2024-02-13", "2024-02-13")]),
        ("note", ("", ""), [("P", None), ("P_2", None)]),
    ],
)
@pytest.mark.parametrize("row_for_each_file", [False, True])
def test_a_repeated_patient_has_several_cases(folder, heading, visits, expected, row_for_each_file):
    pairs = [*zip(visits, FILES.values(), strict=True)]
    rows = [["Patient ID", heading, *ROWS[0][1:]], *(["P", visit, *files] for visit, files in pairs)]
    if row_for_each_file:
        rows = [["patient", heading, "path"], *(["P", visit, file] for visit, files in pairs for file in files)]
        rows[2], rows[8] = rows[8], rows[2]
    cases = listed(folder, lines(rows))
    assert [(case.name, case.visit) for case in cases] == expected
    assert {case.patient for case in cases} == {"P"}
    assert [case.files for case in cases] == [case.files for case in find_cases(folder / "scans")]


def test_dates_that_leave_the_order_of_visits_open_are_an_error(folder):
    rows = [["patient", "date", *ROWS[0][1:]], ["P", "01/02/2024", *FILES["b"]], ["P", "02/01/2024", *ROWS[1][1:]]]
    with pytest.raises(InputError, match="day or the month"):
        listed(folder, lines(rows))
