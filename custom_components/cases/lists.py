"""Data lists: a Decathlon-style JSON file, or a table, that names each case's files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from custom_components.cases.dates import iso_dates
from custom_components.cases.folders import Tree
from custom_components.cases.formats import ENDING
from custom_components.cases.group import Group
from custom_components.cases.naming import LABEL, OTHER, FileName, parse_file_name, role_of, series_role
from custom_components.errors import InputError
from custom_components.files import read_json
from custom_components.regions import SEQUENCES
from custom_components.tables import read_table

_SECTIONS = ("training", "train", "validation", "val", "testing", "test")
_HEADINGS = {
    "case": re.compile(r"case(id|name)?|id|name"),
    "patient": re.compile(r"(subject|patient|participant)(id|name)?"),
    "visit": re.compile(r"(visit|session|ses|timepoint)(id|name)?"),
    "date": re.compile(r"(study|scan|exam|examination|acquisition|mri|visit)?date"),
}
_IMAGE = re.compile(r"(image|img|scan|folder)s?|")


class _Entry(NamedTuple):
    """One item of a list: files by their role, ``images`` whose role it does not state, and what it is called."""

    files: dict[str, Path]
    images: list[Path]
    case: str
    patient: str
    visit: str


def read_list(listing: Path, seen: dict[Path, str]) -> list[Group]:
    """The cases of a list. An item is a case, or else one file of a case. Relative paths start at the list's folder.

    Every file that it names is added to ``seen``, with the reason to give if no case uses it.
    """
    groups: dict[tuple[Path, str], list[Group]] = defaultdict(list)
    items = [(entry, *_roles(entry, seen)) for entry in _entries(listing)]
    undated = {(entry.patient, *file) for entry, files, _ in items if not entry.case + entry.visit for file in files}
    counts = Counter((patient, role) for patient, role, _ in undated if patient and role in SEQUENCES)
    repeated = {patient for (patient, _), count in counts.items() if count > 1}
    for entry, files, problem in items:
        seen |= {path: "the data list gives it no place in a case" for _, path in files if path not in seen}
        first = min(files, key=lambda file: file[0] == LABEL, default=(None, listing))[1]
        name = entry.case or "_".join(filter(None, [entry.patient, entry.patient and entry.visit]))
        folder, stem = (listing.parent, name) if name else (first.parent, _parse(first).stem)
        same_name = groups[folder, stem]
        fitting = (group for group in same_name if _belongs(files, entry, group, entry.patient in repeated))
        if not (group := next(fitting, None)):
            stem += f"_{len(same_name) + 1}" if same_name else ""
            same_name.append(group := Group(folder, stem, patient=entry.patient or None, visit=entry.visit or None))
        group.problem = group.problem or problem
        for role, path in files:
            if path not in group.files[role]:
                group.files[role].append(path)
    scans = [group for same_name in groups.values() for group in same_name if group.files.keys() != {OTHER}]
    for scan in scans:
        if len(labels := scan.files.get(LABEL, [])) == 1:
            scan.label = labels[0]
    return scans


def _belongs(files: list[tuple[Any, Path]], entry: _Entry, group: Group, is_repeated: bool) -> bool:
    """Whether an item adds to a group of its name. Items with other scans for the same roles are other cases.

    The single files of a patient who ``is_repeated``, with no visit given, go by their folders and stems.
    """
    if (entry.patient or None, entry.visit or None) != (group.patient, group.visit):
        return False
    if len(files) == 1 and files[0][0] is not None:
        return not is_repeated or _origin(files[0][1]) in map(_origin, group.paths)
    return all(group.files.get(role, [path]) == [path] for role, path in files if role != LABEL)


def _origin(path: Path) -> tuple[Path, str]:
    return path.parent, _parse(path).stem


def _parse(path: Path) -> FileName:
    return parse_file_name(path.name) or FileName(path.stem, None)


def _roles(entry: _Entry, seen: dict[Path, str]) -> tuple[list[tuple[Any, Path]], str | None]:
    """A file's role is its column's, its name's or its position's. With them comes any problem."""
    if len(entry.images) == 1 and entry.images[0].is_dir():
        try:
            tree = Tree(entry.images[0])
        except InputError as error:
            return [(None, entry.images[0] / "_")], str(error)
        seen |= tree.seen
        if len(tree.scans) == 1 and tree.has_scans:
            (scan,) = tree.scans
            files = [(role, path) for role, paths in scan.files.items() for path in paths if role != LABEL]
            labels = [(LABEL, scan.label)] if scan.label and LABEL not in entry.files else []
            return [*files, *labels, *entry.files.items()], None
        return [*((_parse(path).role, path) for path in tree.seen), *entry.files.items()], None
    roles: list[Any] = [_parse(path).role for path in entry.images]
    if len(roles) > 1 and None in roles:
        roles = [*range(len(roles))]
    return [*zip(roles, entry.images, strict=True), *entry.files.items()], contradiction(entry.files)


def contradiction(files: Mapping[str, Path]) -> str | None:
    """What is wrong if a file's name says that it holds something else than the list does."""
    scans = {sequence: path for sequence, path in files.items() if sequence in SEQUENCES}
    named = {sequence: _parse(path).role for sequence, path in scans.items()}
    if len(scans) > 2 and len({*named.values()}) == 1:  # the word is part of the case's name
        return None
    for sequence, path in scans.items():
        role, base = named[sequence], ENDING.sub("", path.name)
        says_nothing_of_contrast = (sequence, role) == ("T1c", "T1") and not re.search(r"t1n|pre", base, re.I)
        if says_nothing_of_contrast and named.get("T1") != "T1c":
            continue
        if role in (*SEQUENCES, LABEL) and sequence not in (role, series_role(base) if role != LABEL else None):
            return f"{path} is named like {role}, but the data list gives it as {sequence}; correct one of them"
    return None


def _entries(path: Path) -> list[_Entry]:
    entries, dates = [], set()
    for place, item in _json_items(path) if path.suffix.lower() == ".json" else _table_items(path):
        fields = {_field(key): value for key, value in item.items() if value not in ("", None, [])}
        images = fields.get("image", [])
        images = images if isinstance(images, list) else [images]
        files = {role: fields[role] for role in (*SEQUENCES, LABEL) if role in fields}
        if not all(isinstance(value, str) for value in (*images, *files.values())):
            raise InputError(f"{path}, {place}: expected paths as text; found {dict(item)}")
        if not images and not files.keys() - {LABEL} and not fields.keys() & {"case", "patient"}:
            raise InputError(f"{path}, {place}: it names no scan, as image or as T1, T1c, T2 and FLAIR")
        located = {role: _locate(path, text) for role, text in files.items()}
        names = fields.get("case", ""), fields.get("patient", ""), fields.get("date", fields.get("visit", ""))
        entries.append(_Entry(located, [_locate(path, text) for text in images], *map(str, names)))
        if "date" in fields:
            dates.add(str(fields["date"]))
    return _with_iso_dates(entries, dates, path)


def _with_iso_dates(entries: list[_Entry], dates: set[str], path: Path) -> list[_Entry]:
    if (iso := iso_dates(dates)) is not None:
        return [entry._replace(visit=iso.get(entry.visit, entry.visit)) for entry in entries]
    visits = Counter(patient for patient, _ in {(entry.patient, entry.visit) for entry in entries} if patient)
    if max(visits.values(), default=0) > 1:
        raise InputError(f"{path}: {min(dates)} may start with the day or the month; write dates as 2024-02-01")
    return entries


def _json_items(path: Path) -> list[tuple[str, Mapping[str, Any]]]:
    content = read_json(path)
    sections = content.items() if isinstance(content, dict) else [("training", content)]
    lists = [items for name, items in sections if name.lower() in _SECTIONS and isinstance(items, list)]
    items = [item if isinstance(item, dict) else {"image": item} for items in lists for item in items]
    if not items:
        raise InputError(f"{path} lists no case under {', '.join(_SECTIONS)}")
    return [(f"item {number}", item) for number, item in enumerate(items, start=1)]


def _table_items(path: Path) -> list[tuple[str, Mapping[str, Any]]]:
    headers = [("T1", "T1c"), ("T2", "FLAIR"), ("case", "image"), ("patient", "image"), ("image", LABEL), ("image",)]
    return [(f"line {line}", row) for line, row in read_table(path, *headers, rename=_field)]


def _field(key: str) -> str:
    """A key or a column's heading, in its standard spelling."""
    bare = re.sub(r"[-_. ]*(path|file(name)?)s?$", "", key.strip().lower())
    for name, pattern in _HEADINGS.items():
        if pattern.fullmatch(re.sub(r"[-_. ]", "", bare)):
            return name
    return "image" if key.strip() and _IMAGE.fullmatch(bare) else role_of(bare) or key.lower()


def _locate(listing: Path, text: str) -> Path:
    return listing.parent / os.path.expanduser(text.strip().replace("\\", "/"))  # noqa: PTH111 (Path's raises on ~x)
