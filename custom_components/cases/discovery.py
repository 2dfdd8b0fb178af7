"""Finding the cases in a folder or a data list, from names and headers alone."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from custom_components.arguments import Location, checked
from custom_components.cases.case import Case, Source
from custom_components.cases.checks import RAW_SCANS
from custom_components.cases.description import Description
from custom_components.cases.lists import read_list
from custom_components.cases.naming import LABEL, FileName, parse_file_name
from custom_components.cases.nifti import count_volumes
from custom_components.cases.schemes import SCHEMES
from custom_components.errors import CaseRefusedError, InputError, check_choice
from custom_components.regions import SEQUENCES, parse_sequence_order

#: A folder with this hidden file holds outputs, which are never inputs or truth.
OUTPUT_MARK = ".run.lock"
_Files = dict[str | int | None, list[Path]]
_Groups = dict[tuple[Path, str], _Files]


class Survey(NamedTuple):
    """The cases, sorted by name, and every image that was seen but is in none of them, with the reason."""

    cases: list[Case]
    unused: dict[Path, str]


def survey(
    dataset_dir: Location, label_scheme: str | None = None, sequence_order: str | Sequence[str] | None = None
) -> Survey:
    """``find_cases``, and the images that it leaves out."""
    cases = find_cases(dataset_dir, label_scheme, sequence_order)
    used = {path for case in cases for path in case.files}
    seen = _in_folder(Path(dataset_dir).absolute()) if Path(dataset_dir).is_dir() else []
    return Survey(cases, {path: "it is no sequence or label of a case" for path in seen if path not in used})


@checked
def find_cases(
    dataset_dir: Location, label_scheme: str | None = None, sequence_order: str | Sequence[str] | None = None
) -> list[Case]:
    """Every case in or below ``dataset_dir``, sorted by name.

    Args:
        dataset_dir: the folder to search, or a data list.
        label_scheme: what label values mean; by default read from ``dataset.json``, or from names and values.
        sequence_order: the sequences of 4-D or ``_0000`` files; by default read from ``dataset.json``.
    """
    root = Path(os.path.abspath(dataset_dir))  # noqa: PTH100 (a link's own name is the case's name)
    if not root.is_dir() and not (root.is_file() and root.suffix.lower() in (".json", ".csv", ".tsv", ".txt")):
        raise InputError(f"dataset_dir {root} is not a folder, nor a data list in JSON or CSV")
    if label_scheme is not None:
        check_choice("label_scheme", label_scheme, SCHEMES)
    order = None if sequence_order is None else parse_sequence_order(sequence_order)

    groups = _listed(root) if root.is_file() else _grouped(walk(root))
    scans = {key: group for key, group in groups.items() if _holds_scans(key[0], group, root.is_file())}
    if not scans:
        files = [path.relative_to(root).as_posix() for path in walk(root)] if root.is_dir() else []
        seen = f"{len(files)} files: {', '.join(files[:5])}{', ...' * (len(files) > 5)}" if files else "no files"
        raise InputError(
            f"no case found in {root}: looked for NIfTI files named like <case>-t1n.nii.gz, <case>_flair.nii or "
            f"<case>_0000.nii.gz, and for 4-D files; saw {seen}. For DICOM, {RAW_SCANS}"
        )

    if root.is_file():
        labels = {key: group[LABEL][0] for key, group in scans.items() if len(group.get(LABEL, ())) == 1}
    else:
        labels = _match_labels(scans, groups)
    names, describe = _unique_names(list(scans), root), functools.cache(Description)
    cases = [
        _case(
            Case(names[key], {}, labels.get(key), label_scheme),
            group,
            order,
            describe(root if root.is_file() else key[0]),
        )
        for key, group in scans.items()
    ]
    return sorted(cases, key=lambda case: case.name)


def case_of(path: Path, sequence_order: str | Sequence[str] | None = None) -> Case:
    """The case that one file belongs to, from the files beside it."""
    name = parse_file_name(path.name)
    group = _grouped(sorted(path.parent.iterdir())).get((path.parent, name.stem), {}) if name else {}
    if not name or not _holds_scans(path.parent, group):
        raise CaseRefusedError(f"{path} is neither a 4-D NIfTI file nor named like a sequence, as <case>-t1c.nii.gz is")
    order = parse_sequence_order(sequence_order) if sequence_order else None
    return _case(Case(name.stem or path.parent.name, {}), group, order, Description(path.parent))


def walk(root: Path) -> Iterator[Path]:
    """The files in and below ``root``, without hidden folders and the outputs of runs."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be searched for cases: {error.strerror}")

    for parent, folders, files in os.walk(root, followlinks=True, onerror=refuse):
        here = Path(parent)
        is_loop = any(here.samefile(root / above) for above in here.relative_to(root).parents)
        if is_loop or (OUTPUT_MARK in files and here != root):
            folders.clear()
            continue
        skipped = {"__MACOSX", "lost+found", *(("masks", "drafts") if OUTPUT_MARK in files else ())}
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in skipped)
        yield from (here / name for name in sorted(files))


def _grouped(files: Iterable[Path]) -> _Groups:
    groups: _Groups = defaultdict(lambda: defaultdict(list))
    for path in files:
        if name := parse_file_name(path.name):
            groups[path.parent, name.stem][name.role].append(path)
    return groups


def _listed(listing: Path) -> _Groups:
    """An item is a case, or else one file of a case. A file's role is its column's, its name's or its position's."""
    groups: _Groups = defaultdict(lambda: defaultdict(list))
    for entry in read_list(listing):
        images = [file for path in entry.images for file in (_in_folder(path) if path.is_dir() else [path])]
        names = [parse_file_name(path.name) or FileName(path.stem, None) for path in images]
        by_position = len(entry.images) > 1 and any(name.role is None for name in names)
        roles = range(len(images)) if by_position else [name.role for name in names]
        files = [*zip(roles, images, strict=True), *entry.files.items()]
        first = min(files, key=lambda file: file[0] == LABEL, default=(None, listing))[1]
        stem = entry.name or (parse_file_name(first.name) or FileName(first.stem, None)).stem
        key = listing.parent if entry.name else first.parent, re.sub(r"[/\\\x00]|^\.", "_", stem)
        while len(files) > 2 and any(groups[key].get(role, [path]) != [path] for role, path in files if role != LABEL):
            key = key[0], f"{key[1]}_2"
        group = groups[key]
        for role, path in files:
            group[role] += [path] * (path not in group[role])
    return groups


def _in_folder(folder: Path) -> list[Path]:
    return [path for path in walk(folder) if parse_file_name(path.name)]


def _case(case: Case, group: _Files, order: tuple[str, ...] | None, description: Description) -> Case:
    try:
        images = _sources(group, order, description)
        return replace(case, images=images, label_scheme=case.label_scheme or description.label_scheme())
    except InputError as error:
        return replace(case, problem=str(error))


def _holds_scans(folder: Path, group: _Files, listed: bool = False) -> bool:
    if listed:
        return group.keys() != {"other"}
    if any(role in SEQUENCES or isinstance(role, int) for role in group):
        return not re.fullmatch("labels(Tr|Ts|Va)?", folder.name)
    try:
        return any(count_volumes(path) > 1 for path in group.get(None, []))
    except CaseRefusedError:  # A broken file may be a case: reading it will say what is wrong.
        return not folder.name.startswith("labels")


def _sources(group: _Files, order: tuple[str, ...] | None, description: Description) -> dict[str, Source]:
    if not group.keys() - {LABEL, "other"}:
        raise InputError("the data list names no scan for it")
    named = {role: paths for role, paths in group.items() if role in SEQUENCES}
    numbered = {role: paths for role, paths in group.items() if isinstance(role, int)}
    for role, paths in (named or numbered or {"the scan": group[None]}).items():
        if len(paths) > 1:
            raise InputError(f"{' and '.join(path.name for path in paths)} could each be {role}; keep one")
    if named:
        return {sequence: Source(named[sequence][0]) for sequence in SEQUENCES if sequence in named}
    if numbered:
        sources = {number: Source(paths[0]) for number, paths in numbered.items()}
    else:
        sources = {volume: Source(group[None][0], volume) for volume in range(count_volumes(group[None][0]))}
    first = sources[min(sources)].path
    order = order or description.sequence_order()
    if order is None:
        raise InputError(f"nothing says which sequences {first} holds; set sequence_order, for example T1,T1c,T2,FLAIR")
    if max(sources) >= len(order) or (not numbered and len(sources) < len(order)):
        raise InputError(f"{first} has {max(sources) + 1} sequences, but sequence_order lists {len(order)}")
    for number, source in sources.items() if numbered else ():
        if (name := parse_file_name(source.path.name)) and name.role in {*SEQUENCES} - {order[number]}:
            raise InputError(f"{source.path} is named like {name.role}, but its place in the list is {order[number]}'s")
    return {order[number]: source for number, source in sources.items()}


def _match_labels(scans: _Groups, groups: _Groups) -> dict[tuple[Path, str], Path]:
    """A case's label: of its name and beside it, in ``labelsTr``, nameless in its own folder, or anywhere by name."""
    cases_in, cases_named = Counter(folder for folder, _ in scans), Counter(stem for _, stem in scans)
    labels_named: dict[str, list[Path]] = defaultdict(list)
    for (_, stem), group in groups.items():
        labels_named[stem] += group.get(LABEL, [])
    labels = {}
    for (folder, stem), group in scans.items():
        twin = folder.with_name(folder.name.replace("images", "labels")) if "images" in folder.name else None
        options = (
            group.get(LABEL, []),
            [path for end in (".nii.gz", ".nii") if twin and (path := twin / f"{stem}{end}").is_file()],
            groups.get((folder, ""), {}).get(LABEL, []) if cases_in[folder] == 1 else [],
            labels_named[stem] if stem and cases_named[stem] == 1 else [],
        )
        found = next(filter(None, options), [])
        if len(found) == 1:
            labels[folder, stem] = found[0]
    return labels


def _unique_names(keys: list[tuple[Path, str]], root: Path) -> dict[tuple[Path, str], str]:
    """The files' stem, or else the folder's name. Names that clash, even in letter case only, take their folders'."""
    short = {(folder, stem): stem or folder.name for folder, stem in keys}
    uses = Counter(name.casefold() for name in short.values())
    taken = {name for name, count in uses.items() if count == 1}
    names = {}
    for (folder, stem), name in short.items():
        if uses[name.casefold()] > 1:
            name = "_".join([*(part for part in _below(folder, root) if part != name), name])
            while name.casefold() in taken:
                name += "_2"
            taken.add(name.casefold())
        names[folder, stem] = name
    return names


def _below(folder: Path, root: Path) -> tuple[str, ...]:
    """A listed case may lie anywhere; then its own folder's name stands for the way there."""
    base = root if root.is_dir() else root.parent
    parts = folder.relative_to(base).parts if folder.is_relative_to(base) else (folder.name,)
    return tuple(part for part in parts if part != "..")
