"""Sorting the images of a folder tree into scans, labels, and images that are not used."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from custom_components.cases.checks import RAW_SCANS
from custom_components.cases.exports import holds_dicom, is_zip
from custom_components.cases.formats import ENDING, companions
from custom_components.cases.group import Group, owner_folder
from custom_components.cases.labels import match_labels
from custom_components.cases.naming import (
    LABEL,
    OTHER,
    PROCESSING,
    REGISTERED,
    STRIPPED,
    FileName,
    identity,
    parse_base_name,
    parse_file_name,
    role_of,
    series_role,
    words_of,
)
from custom_components.cases.nifti import count_volumes
from custom_components.cases.walking import walk_folders
from custom_components.errors import CaseRefusedError, InputError
from custom_components.regions import SEQUENCES

_FOREIGN = re.compile(
    r"\.(mg[hz]|mnc(\.gz)?|par|mif(\.gz)?|head|vt[ik]|gipl(\.gz)?|img(\.gz)?|nii\.(bz2|zst|zip))$", re.I
)
_LABEL_FOLDER = re.compile(r"labels?(Tr|Ts|Va)?|masks?|seg(m|s|mentations?)?|gt|annotations?|predictions?", re.I)
_NAMELESS = re.compile(r"^(image|img|scan|volume|mri?)$", re.IGNORECASE)
_UNNAMED = "its name does not say which sequence it holds; see docs/inputs.md"
_NO_SEQUENCE = "it is none of T1, T1c, T2, FLAIR and the tumour label"
_DICOM = f"it holds DICOM files, which a bundle or a Cohort has to prepare first: {RAW_SCANS}"
_CONVERTED = "it holds DICOM files, but lies with a case that is already converted"


class Tree:
    """What lies in and below ``root``.

    Attributes:
        scans: the groups that become cases, those with a problem included.
        seen: every image, with the reason to give if no case uses it. A folder of DICOM files counts as one.
        dicom: with ``takes_dicom``, the files and zips that may be DICOM and lie with no converted case.
    """

    def __init__(self, root: Path, takes_dicom: bool = False) -> None:
        self.root, self._takes_dicom = root, takes_dicom
        self.seen: dict[Path, str] = {}
        self.dicom: list[Path] = []
        self._exported: dict[Path, list[Path]] = {}
        self._groups: dict[Path, dict[str, Group]] = defaultdict(dict)
        self._foreign: dict[Path, list[Path]] = defaultdict(list)
        unreadable: list[OSError] = []
        listing = dict(walk_folders(root, unreadable.append))
        if root not in listing:
            raise InputError(f"{root} cannot be searched for cases: {unreadable[0].strerror}")
        for folder, names in listing.items():
            self._add(folder, names, listing)
        self.scans = [scan for groups in self._groups.values() for scan in scans_among(groups.values(), self.seen)]
        self._drop_partial_derivatives()
        match_labels(self.scans, [group for groups in self._groups.values() for group in groups.values()], self.seen)
        self.has_scans = bool(self.scans)
        self.scans += self._without_case()
        self.scans += [
            Group(Path(error.filename), "", problem=f"{error.filename} cannot be searched: {error.strerror}")
            for error in unreadable
        ]

    def _add(self, folder: Path, names: list[str], listing: Mapping[Path, list[str]]) -> None:
        visible = [name for name in names if not name.startswith(".")]
        images = {folder / name: parsed for name in visible if (parsed := parse_file_name(name))}
        home = folder
        if len(images) == 1 and folder != self.root and (parsed := parse_file_name(folder.name)):
            home, images = folder.parent, dict.fromkeys(images, parsed)  # Kaggle unpacks X.nii.gz to a folder X.nii
        elif images and (role := _role_of_folder(folder, images.values(), listing)):
            home = folder.parent
            images = {path: FileName(_NAMELESS.sub("", name.stem), role) for path, name in images.items()}
        for path, name in images.items():
            self.seen[path] = _UNNAMED if name.role is None else _NO_SEQUENCE
            if path.name.lower().endswith(".seg.nrrd"):
                self.seen[path] = "3D Slicer renumbers a segmentation's values; export it as a label map"
            else:
                self._groups[home].setdefault(name.stem, Group(home, name.stem)).files[name.role].append(path)

        others = [name for name in visible if not ENDING.search(name)]
        for path in (folder / name for name in others if _FOREIGN.search(name)):
            if not companions(path) and not holds_dicom(path):
                self.seen[path] = "it is not NIfTI, NRRD, MetaImage or Analyze with its header; convert it"
                self._foreign[folder].append(path)
        paths = [folder / name for name in others]
        zips = [path for path in paths if is_zip(path) and holds_dicom(path)]
        loose = [path for path in paths if not is_zip(path) and path not in self.seen]
        loose = [path for path in loose if path.is_file()] if any(map(holds_dicom, loose)) else []
        if self._takes_dicom and (zips or loose):
            self._exported[folder] = zips + loose
        elif zips or loose:
            self.seen[folder] = _DICOM
            self._foreign[folder].append(folder)

    def _drop_partial_derivatives(self) -> None:
        """BIDS pipelines keep processed copies of single sequences, which are no examinations."""
        stems = {scan.stem for scan in self.scans if len(scan.sequences) >= len(SEQUENCES) - 1 and scan.stem}
        for scan in [scan for scan in self.scans if scan.stem in stems and len(scan.sequences) < len(SEQUENCES) - 1]:
            if "derivatives" in scan.folder.relative_to(self.root).parts:
                self.scans.remove(scan)
                self.seen |= dict.fromkeys(scan.paths, f"it is derived from the case {scan.stem}")

    def _without_case(self) -> list[Group]:
        """A group with a problem for each folder of scans, or patient in an unread format, that gave no case."""
        in_folder = defaultdict(list)
        for scan in self.scans:
            in_folder[scan.folder].append(scan)
        stems = {scan.stem for scan in self.scans} - {""}
        used = {scan.label for scan in self.scans}
        owned = {
            owner_folder(folder, through_visits=False)
            for folder, scans in in_folder.items()
            if len(scans) == 1 and (folder != self.root or scans[0].stem in ("", folder.name))
        }
        above = {parent for folder in in_folder for parent in folder.parents} | {*in_folder, self.root}
        for folder, paths in self._exported.items():
            is_owned = not owned.isdisjoint([folder, *folder.parents])
            taken = [] if is_owned else [path for path in paths if is_zip(path) or folder not in in_folder]
            self.dicom += taken
            if taken != paths:
                self.seen[folder] = _CONVERTED

        strays: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        for folder in dict.fromkeys([*self._groups, *self._foreign]):
            foreign = self._foreign.get(folder, [])
            if folder in in_folder:
                for path in foreign:
                    name = parse_base_name(_FOREIGN.sub("", path.name))
                    if path != folder and name.role in SEQUENCES and name.stem and name.stem not in stems:
                        strays[folder, name.stem].append(path)
                continue
            groups = [group for group in self._groups[folder].values() if group.stem not in stems]
            unnamed = [path for group in groups for path in group.files.get(None, []) if path not in used]
            paths = [path for path in unnamed if self.seen[path] != _NO_SEQUENCE] + foreign
            if paths and not _LABEL_FOLDER.fullmatch(folder.name) and owned.isdisjoint([folder, *folder.parents]):
                is_series = paths == [folder] and folder != self.root and folder.parent not in above
                strays[folder.parent if is_series else folder, ""] += paths
        return [Group(*key, problem=self._why_no_case(paths)) for key, paths in strays.items()]

    def _why_no_case(self, paths: list[Path]) -> str:
        more = f" and {len(paths) - 1} more" if paths[1:] else ""
        return f"no case was made of {paths[0]}{more}: {self.seen[paths[0]]}"


def scans_among(groups: Iterable[Group], reasons: dict[Path, str]) -> list[Group]:
    """The groups of one folder that are cases. The images of the others get their reasons."""
    groups = list(groups)
    if re.fullmatch("labels(Tr|Ts|Va)?", groups[0].folder.name):
        return []
    for group in groups:
        _prefer_nifti(group, reasons)
    named = _best_versions([group for group in groups if group.sequences], reasons)
    if complete := [group for group in named if len(group.sequences) == len(SEQUENCES)]:
        named = _without_extra_series(named, complete, reasons)
    elif merged := _as_one_examination(groups, named, reasons):
        named = [merged]
    if len(named) == 1 and not identity(named[0].stem):
        named[0].stem = ""
    others = [group for group in groups if not group.sequences and _is_stack(group, bool(named), reasons)]
    return named + others


def _prefer_nifti(group: Group, reasons: dict[Path, str]) -> None:
    for role, paths in group.files.items():
        if paths[1:] and (niftis := [path for path in paths if ".nii" in path.name.lower()]):
            reasons |= {path: f"{niftis[0].name} is used instead" for path in paths if path not in niftis}
            group.files[role] = niftis


def _best_versions(groups: list[Group], reasons: dict[Path, str]) -> list[Group]:
    """One of the groups whose stems differ only in words like ``bias`` or ``brain``, if any of them is complete."""

    def rank(group: Group) -> tuple[int, ...]:
        words = words_of(group.stem)
        return len(group.sequences), not STRIPPED.isdisjoint(words), not REGISTERED.isdisjoint(words), -len(words)

    versions = defaultdict(list)
    for group in groups:
        versions[tuple(word for word in words_of(group.stem) if word not in PROCESSING)].append(group)
    kept = []
    for alike in versions.values():
        best = max(alike, key=rank)
        for group in alike:
            if words_of(group.stem) == words_of(best.stem) or len(best.sequences) < len(SEQUENCES):
                kept.append(group)
            else:
                instead = best.files["T1c"][0].name
                reasons |= dict.fromkeys(group.paths, f"it is another version of the case of {instead}")
    return kept


def _without_extra_series(named: list[Group], complete: list[Group], reasons: dict[Path, str]) -> list[Group]:
    """Drop a further series of a complete case, such as ``a_t2_cor`` beside ``a_t2``."""
    owners, kept = {identity(group.stem): group for group in complete}, []
    for group in named:
        is_single = len(group.sequences) == 1
        owner = owners.get(identity(group.stem) - {"star", "map", "sub", "repeat"}) if is_single else None
        if owner:
            reasons |= dict.fromkeys(group.paths, f"it is a further series of the case of {owner.files['T1c'][0].name}")
        else:
            kept.append(group)
    return kept


def _as_one_examination(groups: list[Group], named: list[Group], reasons: dict[Path, str]) -> Group | None:
    """The folder as one case, if its files have a converter's names and nothing shows a second patient."""
    merged, words = Group(groups[0].folder, ""), []
    for group in groups:
        for role, paths in group.files.items():
            if role is not None and role not in SEQUENCES:
                continue
            for path in paths:
                base = ENDING.sub("", path.name)
                if (sequence := role if base.startswith("sub-") else series_role(base) or role) in SEQUENCES:
                    merged.files[sequence].append(path)
                    words.append(set(words_of(base)))
                elif sequence == OTHER:
                    reasons[path] = _NO_SEQUENCE
    shared = [identity(group.stem) for group in named if len(group.sequences) > 1]
    adds_nothing = len(named) == 1 and len(merged.sequences) <= len(named[0].sequences)
    if adds_nothing or len(merged.sequences) < 2 or not all(stem <= other for stem in shared for other in words):
        return None
    if any(group.stem.startswith("sub-") for group in named):
        return None
    return merged


def _is_stack(group: Group, beside_named: bool, reasons: dict[Path, str]) -> bool:
    """Whether the group is nnU-Net's numbered files, or a 4-D file of sequences."""
    if any(isinstance(role, int) for role in group.files):
        return True
    for path in group.files.get(None, []):
        if series_role(group.stem) == OTHER and beside_named:
            reasons[path] = _NO_SEQUENCE
            continue
        try:
            count = group.volumes = count_volumes(path)
        except CaseRefusedError as error:  # A broken file may be a case: reading it will say what is wrong.
            reasons[path] = str(error)
            return not path.parent.name.startswith("labels")
        if count > len(SEQUENCES) and (beside_named or series_role(group.stem) == OTHER):
            reasons[path] = f"its {count} volumes are not the four sequences"
        elif count > 1:
            return True
    return False


def _role_of_folder(folder: Path, names: Iterable[FileName], listing: Mapping[Path, list[str]]) -> str | None:
    """What all of a folder's images hold, if there is a folder for each sequence. Time points may be T1 and T2 too."""
    role = role_of(folder.name)
    if role is None or any(name.role not in (role, None) for name in names) or folder.parent not in listing:
        return None
    siblings = {role_of(path.name) for path in folder.parent.iterdir() if path in listing}
    return role if len(siblings - {None, LABEL}) >= len(SEQUENCES) - 1 else None
