"""Files that belong together, before they become a case, and the name and patient of that case."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from custom_components.regions import SEQUENCES

MAX_NAME_BYTES = 180  # of a file name's 255, which leaves room for any suffix
_UNSAFE = re.compile(r"[/\\\x00-\x1f]|^\." + (r'|[<>:"|?*]' if os.name == "nt" else ""))
_VISIT = (
    r"(?:ses|session|week|month|day|visit|tp|time_?point|follow-?up|fu)[-_ ]?\d+(?:-\d|d)?|ses-[a-z0-9+]+|"
    r"baseline|follow-?up|(?:pre|post)-?op|(?:19|20)\d\d[-_.]?(?:0\d|1[012])[-_.]?[0-3]\d"
)
_VISIT_FOLDER = re.compile(_VISIT, re.IGNORECASE)
_GENERIC_FOLDER = re.compile(
    r"anat|nii|nifti|dicoms?|dcm|atlas|native|registered|skull_strip|.+-segmentation", re.IGNORECASE
)
_NO_PATIENT = {"id", "case", "patient", "pat", "subject", "p", "mr", "mri", "scan", "study"}
_EXAMINATIONS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<patient>sub-[a-z0-9+]+)(?:_ses-(?P<visit>[a-z0-9+]+))?",
        r"(?P<patient>BraTS-[a-z-]+-\d{5})-(?P<visit>\d{3})",
        r"(?P<patient>UPENN-GBM-\d+)_(?P<visit>\d\d)",
        rf"(?P<patient>.+?)[-_ ](?P<visit>{_VISIT})(?![a-z0-9])",
        r"(?P<patient>UCSF-PDGM-\d+)(?P<visit>)",
    )
]


@dataclass(eq=False)
class Group:
    """The files of one ``stem`` in one ``folder``, by their roles (see ``FileName``). The rest is as in a ``Case``."""

    folder: Path
    stem: str
    files: dict[str | int | None, list[Path]] = field(default_factory=lambda: defaultdict(list))
    label: Path | None = None
    problem: str | None = None
    patient: str | None = None
    visit: str | None = None
    volumes: int | None = None  # of its 4-D file, once the header was read

    @property
    def sequences(self) -> list[str]:
        return [sequence for sequence in SEQUENCES if sequence in self.files]

    @property
    def paths(self) -> list[Path]:
        return [path for paths in self.files.values() for path in paths]


def unique_names(groups: Iterable[Group], root: Path) -> dict[Group, str]:
    """The files' stem, or else the folder's name. Names that clash, even in letter case only, take their folders'."""
    short = {group: usable(group.stem or folder_name(group.folder)) for group in groups}
    uses = Counter(map(folded, short.values()))
    taken = {name for name, count in uses.items() if count == 1}
    names = {}
    for group, name in short.items():
        if uses[folded(name)] > 1:
            own = (name,) if group.stem else group.folder.parts[len(owner_folder(group.folder).parts) - 1 :]
            name = usable("_".join([*(part for part in _below(group.folder, root) if part not in own), name]))
            while folded(name) in taken:
                name = usable(f"{name}_2")
            taken.add(folded(name))
        names[group] = name
    return names


def usable(name: str) -> str:
    """A name that a file can have. A long one keeps its start, and ends in a hash of the whole."""
    name = _UNSAFE.sub("_", name) or "case"
    if len(encoded := name.encode(errors="backslashreplace")) <= MAX_NAME_BYTES:
        return name
    return f"{encoded[: MAX_NAME_BYTES - 11].decode(errors='ignore')}-{hashlib.sha256(encoded).hexdigest()[:10]}"


def folder_name(folder: Path) -> str:
    """With the folders above it, as long as it names only a visit or a kind of file: ``Patient-007_week-012``."""
    return "_".join(folder.parts[len(owner_folder(folder).parts) - 1 :])


def owner_folder(folder: Path, through_visits: bool = True) -> Path:
    """The nearest folder, from this one upwards, whose name may be a patient's."""
    while folder.parent.name and (
        _GENERIC_FOLDER.fullmatch(folder.name) or (through_visits and _VISIT_FOLDER.fullmatch(folder.name))
    ):
        folder = folder.parent
    return folder


def examination(group: Group) -> tuple[str | None, str | None]:
    """The patient and the visit: as a data list gave them, or else from the stem or the folders."""
    if group.patient:
        return group.patient, group.visit
    for pattern in _EXAMINATIONS:
        match = pattern.match(group.stem or folder_name(group.folder))
        if match and match["patient"].casefold() not in _NO_PATIENT:
            return match["patient"], group.visit or match["visit"] or None
    if group.stem and _VISIT_FOLDER.fullmatch(visit := owner_folder(group.folder, through_visits=False).name):
        return group.stem, group.visit or visit
    return None, group.visit


def folded(name: str) -> str:
    """A name without the differences that file systems make: letter case, and how accents are encoded."""
    return unicodedata.normalize("NFC", name.casefold())


def _below(folder: Path, root: Path) -> tuple[str, ...]:
    """A listed case may lie anywhere; then its own folder's name stands for the way there."""
    base = root if root.is_dir() else root.parent
    parts = folder.relative_to(base).parts if folder.is_relative_to(base) else (folder.name,)
    return tuple(part for part in parts if part != "..")
