"""Finding the cases in a folder or a data list, from names and headers alone."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from custom_components.arguments import Location, checked
from custom_components.cases.case import Case, Source
from custom_components.cases.checks import RAW_SCANS
from custom_components.cases.description import Description
from custom_components.cases.exports import holds_dicom, is_zip
from custom_components.cases.folders import Tree, scans_among
from custom_components.cases.group import Group, examination, folder_name, unique_names, usable
from custom_components.cases.lists import contradiction, read_list
from custom_components.cases.naming import LABEL, OTHER, parse_file_name
from custom_components.cases.nifti import count_volumes
from custom_components.cases.schemes import SCHEMES
from custom_components.cases.walking import walk
from custom_components.errors import CaseRefusedError, InputError, check_choice
from custom_components.regions import parse_sequence_order


class Survey(NamedTuple):
    """The cases, sorted by name, and every image that was seen but is in none of them, with the reason."""

    cases: list[Case]
    unused: dict[Path, str]


@checked
def find_cases(
    dataset_dir: Location, label_scheme: str | None = None, sequence_order: str | Sequence[str] | None = None
) -> list[Case]:
    """Every case in or below ``dataset_dir``, sorted by name. Scans that gave none are a case with a ``problem``.

    Args:
        dataset_dir: the folder to search, or a data list.
        label_scheme: what label values mean; by default read from ``dataset.json``, or from names and values.
        sequence_order: the sequences of 4-D or ``_0000`` files; by default read from ``dataset.json``.
    """
    return survey(dataset_dir, label_scheme, sequence_order).cases


@checked
def survey(
    dataset_dir: Location, label_scheme: str | None = None, sequence_order: str | Sequence[str] | None = None
) -> Survey:
    """``find_cases``, and the images that it leaves out."""
    return survey_with_dicom(dataset_dir, label_scheme, sequence_order, takes_dicom=False)[0]


def survey_with_dicom(
    dataset_dir: Location,
    label_scheme: str | None = None,
    sequence_order: str | Sequence[str] | None = None,
    takes_dicom: bool = True,
) -> tuple[Survey, list[Path]]:
    """``survey``, and apart from it the DICOM files and zips, whose examinations are still to be found."""
    root = Path(os.path.abspath(dataset_dir))  # noqa: PTH100 (a link's own name is the case's name)
    is_list = root.is_file() and root.suffix.lower() in (".json", ".csv", ".tsv", ".txt")
    is_export = takes_dicom and root.is_file() and is_zip(root)
    if not is_list and not is_export and not root.is_dir():
        raise InputError(f"dataset_dir {root} is not a folder, nor a data list in JSON or CSV, nor a zip of DICOM")
    if label_scheme is not None:
        check_choice("label_scheme", label_scheme, SCHEMES)
    order = None if sequence_order is None else parse_sequence_order(sequence_order)

    if is_export:
        if not holds_dicom(root):
            raise InputError("dataset_dir is a zip without DICOM files; unpack it, and give the folder")
        return Survey([], {}), [root]
    dicom: list[Path] = []
    seen: dict[Path, str] = {}
    if is_list:
        scans = read_list(root, seen)
    else:
        tree = Tree(root, takes_dicom)
        scans, seen, dicom = tree.scans if tree.has_scans or tree.dicom else [], tree.seen, tree.dicom
    if not scans and not dicom:
        raise InputError(_nothing_found(root))

    describe, cases = functools.cache(Description), []
    for group, name in unique_names(scans, root).items():
        case = Case(name, {}, group.label, label_scheme, group.problem, *examination(group))
        try:
            if not case.problem:
                case = _completed(case, group, order, describe(root if is_list else group.folder))
        except InputError as error:
            case = replace(case, problem=str(error))
        if case.problem:
            seen |= dict.fromkeys(group.paths, f"its case, {name}, is refused: {case.problem}")
        cases.append(case)
    used = {source.path for case in cases for source in case.images.values()} | {case.label for case in cases}
    unused = {path: reason for path, reason in seen.items() if path not in used}
    return Survey(sorted(cases, key=lambda case: case.name), unused), dicom


def case_of(path: Path, sequence_order: str | Sequence[str] | None = None) -> Case:
    """The case that one file belongs to, from the files beside it."""
    groups: dict[str, Group] = {}
    for file in sorted(path.parent.iterdir()):
        if name := parse_file_name(file.name):
            groups.setdefault(name.stem, Group(path.parent, name.stem)).files[name.role].append(file)
    own = [scan for scan in scans_among(groups.values(), {}) if path in scan.paths] if groups else []
    if not own:
        raise CaseRefusedError(f"{path} is neither a 4-D NIfTI file nor named like a sequence, as <case>-t1c.nii.gz is")
    order = parse_sequence_order(sequence_order) if sequence_order else None
    case = Case(usable(own[0].stem or folder_name(path.parent)), {}, None, None, None, *examination(own[0]))
    try:
        return _completed(case, own[0], order, Description(path.parent))
    except InputError as error:
        return replace(case, problem=str(error))


def _nothing_found(root: Path) -> str:
    files = [path.relative_to(root).as_posix() for path in walk(root)] if root.is_dir() else []
    seen = f"{len(files)} files: {', '.join(files[:5])}{', ...' if len(files) > 5 else ''}" if files else "no files"
    return (
        f"no case found in {root}: looked for NIfTI, NRRD, MetaImage and Analyze files named like <case>-t1n.nii.gz, "
        f"<case>_flair.nii or <case>_0000.nii.gz, and for 4-D files; saw {seen}. For DICOM, {RAW_SCANS}"
    )


def _completed(case: Case, group: Group, order: tuple[str, ...] | None, description: Description) -> Case:
    images = _sources(group, order, description)
    scheme = case.label_scheme or description.label_scheme()
    return replace(case, images=images, label_scheme=scheme, declared_levels=description.declared_levels())


def _sources(group: Group, order: tuple[str, ...] | None, description: Description) -> dict[str, Source]:
    files = group.files
    if not files.keys() - {LABEL, OTHER}:
        raise InputError("the data list names no scan for it")
    named = {sequence: files[sequence] for sequence in group.sequences}
    numbered = {role: paths for role, paths in files.items() if isinstance(role, int)}
    for role, paths in (named or numbered or {"the scan": files[None]}).items():
        if len(paths) > 1:
            names = " and ".join(path.name for path in paths[:4]) + (" and others" if paths[4:] else "")
            raise InputError(f"{names} could each be {role}; keep one, or choose in a data list")
    if named:
        return {sequence: Source(paths[0]) for sequence, paths in named.items()}
    if numbered:
        sources = {number: Source(paths[0]) for number, paths in numbered.items()}
    else:
        (path,) = files[None]
        sources = {volume: Source(path, volume) for volume in range(group.volumes or count_volumes(path))}
    first = sources[min(sources)].path
    order = order or description.sequence_order()
    if order is None:
        raise InputError(f"nothing says which sequences {first} holds; set sequence_order, for example T1,T1c,T2,FLAIR")
    if max(sources) >= len(order) or (not numbered and len(sources) < len(order)):
        raise InputError(f"{first} has {max(sources) + 1} sequences, but sequence_order lists {len(order)}")
    if numbered and (problem := contradiction({order[number]: source.path for number, source in sources.items()})):
        raise InputError(problem)
    return {order[number]: source for number, source in sources.items()}
