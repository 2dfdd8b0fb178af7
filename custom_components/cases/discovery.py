"""Finding the cases in a folder, from names and headers alone."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from custom_components.arguments import Location, checked
from custom_components.cases.case import Case, Source
from custom_components.cases.description import Description
from custom_components.cases.naming import LABEL, parse_file_name, parse_sequence_order
from custom_components.cases.nifti import count_volumes
from custom_components.cases.schemes import SCHEMES
from custom_components.errors import CaseRefusedError, InputError, check_choice
from custom_components.regions import SEQUENCES

#: A folder with this hidden file holds outputs, which are never inputs or truth.
OUTPUT_MARK = ".run.lock"
_Files = dict[str | int | None, list[Path]]
_Groups = dict[tuple[Path, str], _Files]


@checked
def find_cases(
    dataset_dir: Location, label_scheme: str | None = None, sequence_order: str | Sequence[str] | None = None
) -> list[Case]:
    """Every case in or below ``dataset_dir``, sorted by name.

    Args:
        dataset_dir: the folder to search.
        label_scheme: what label values mean; by default read from ``dataset.json``, or from names and values.
        sequence_order: the sequences of 4-D or ``_0000`` files; by default read from ``dataset.json``.
    """
    root = Path(os.path.abspath(dataset_dir))  # noqa: PTH100 (a link's own name is the case's name)
    if not root.is_dir():
        raise InputError(f"dataset_dir {root} is not a folder")
    if label_scheme is not None:
        check_choice("label_scheme", label_scheme, SCHEMES)
    order = None if sequence_order is None else parse_sequence_order(sequence_order)

    files = list(walk(root))
    groups: _Groups = defaultdict(lambda: defaultdict(list))
    for path in files:
        if name := parse_file_name(path.name):
            groups[path.parent, name.stem][name.role].append(path)
    scans = {key: group for key, group in groups.items() if _holds_scans(key[0], group)}
    if not scans:
        seen = ", ".join(str(path.relative_to(root)) for path in files[:5]) + (", ..." if files[5:] else "")
        raise InputError(
            f"no case found in {root}: looked for NIfTI files named like <case>-t1n.nii.gz, <case>_flair.nii or "
            f"<case>_0000.nii.gz, and for 4-D files; saw {f'{len(files)} files: {seen}' if files else 'no files'}"
        )

    labels, names = _match_labels(scans, groups), _unique_names(list(scans), root)
    cases = []
    for (folder, stem), group in scans.items():
        case = Case(names[folder, stem], {}, labels.get((folder, stem)), label_scheme)
        description = Description(folder)
        try:
            images = _sources(group, order, description)
            cases.append(replace(case, images=images, label_scheme=label_scheme or description.label_scheme()))
        except InputError as error:
            cases.append(replace(case, problem=str(error)))
    return sorted(cases, key=lambda case: case.name)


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


def _holds_scans(folder: Path, group: _Files) -> bool:
    if any(role in SEQUENCES or isinstance(role, int) for role in group):
        return not re.fullmatch("labels(Tr|Ts|Va)?", folder.name)
    try:
        return any(count_volumes(path) > 1 for path in group.get(None, []))
    except CaseRefusedError:  # A broken file may be a case: reading it will say what is wrong.
        return not folder.name.startswith("labels")


def _sources(group: _Files, order: tuple[str, ...] | None, description: Description) -> dict[str, Source]:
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
            name = "_".join([*(part for part in folder.relative_to(root).parts if part != name), name])
            while name.casefold() in taken:
                name += "_2"
            taken.add(name.casefold())
        names[folder, stem] = name
    return names
