"""Which label file belongs to which case."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from custom_components.cases.group import Group
from custom_components.cases.naming import LABEL, PROCESSING, words_of

_TUMOUR = re.compile(r"tumou?r|lesion|glioma", re.IGNORECASE)
_TISSUE = re.compile(
    r"tissue|parenchyma|aseg|aparc|ventric|mriprep|freesurfer|fastsurfer|synthseg|(?<![a-z])(fast|[gw]m|csf)(?![a-z])",
    re.IGNORECASE,
)
_LABEL_WORDS = frozenset({"tumor", "tumour", "lesion", "final", "manual"})


def match_labels(scans: list[Group], groups: list[Group], reasons: dict[Path, str]) -> None:
    """Set each scan's ``label``: of its name and beside it, in ``labelsTr``, in its own folder, or anywhere by name."""
    cases_in, cases_named = Counter(scan.folder for scan in scans), Counter(_key(scan.stem) for scan in scans)
    in_folder: dict[Path, list[Group]] = defaultdict(list)
    by_name: dict[tuple[str, ...], list[tuple[Group, Path]]] = defaultdict(list)
    for group in groups:
        for path in group.files.get(LABEL, []):
            reasons[path] = "it is named like a label, but no case is known to be its own"
            by_name[_key(group.stem)].append((group, path))
        if LABEL in group.files:
            in_folder[group.folder].append(group)

    for scan in scans:
        key, is_alone = _key(scan.stem), cases_in[scan.folder] == 1
        named = [(group, path) for group, path in by_name.get(key, []) if not _is_brain_map(group, scan)]
        otherwise_named = [
            group
            for group in (in_folder[scan.folder] if is_alone else [])
            if not _is_brain_map(group, scan)
            and _may_be_own(group, scan)
            and not (group.stem and cases_named[_key(group.stem)])
        ]
        options = (
            scan.files.get(LABEL, []),
            _in_labels_folder(scan),
            [path for group, path in named if group.folder == scan.folder and (is_alone or cases_named[key] == 1)],
            [path for group in otherwise_named for path in group.files[LABEL]],
            [path for _, path in named] if key and cases_named[key] == 1 else [],
        )
        found = next(filter(None, (_of_tumour(paths, scan, reasons) for paths in options)), [])
        if len(found) == 1:
            scan.label = found[0]
        else:
            reasons |= dict.fromkeys(found, f"it is one of {len(found)} files that could be one case's label; keep one")


def _in_labels_folder(scan: Group) -> list[Path]:
    """The Decathlon's ``labelsTr`` lies beside ``imagesTr``, and so perhaps outside the folder that was searched."""
    if "images" not in scan.folder.name:
        return []
    folder = scan.folder.with_name(scan.folder.name.replace("images", "labels"))
    options = (folder / f"{scan.stem}{ending}" for ending in (".nii.gz", ".nii", ".nrrd", ".mha", ".mhd", ".hdr"))
    return next(([path] for path in options if path.is_file()), [])


def _key(stem: str) -> tuple[str, ...]:
    return tuple(word for word in words_of(stem) if word not in PROCESSING and word not in _LABEL_WORDS)


def _is_brain_map(label: Group, scan: Group) -> bool:
    """``a_brain_segmentation`` is the brain's, unless the scans are ``a_brain_t1`` and so on."""
    extra = set(words_of(label.stem)) - set(words_of(scan.stem))
    return "brain" in extra and not _TUMOUR.search(label.stem)


def _may_be_own(label: Group, scan: Group) -> bool:
    """A label of another name counts in the case's own folder, unless it looks like another case's of the cohort."""
    own = scan.stem or scan.folder.name
    if not _key(label.stem) or _key(label.stem) == _key(own):
        return True
    patterns = {re.sub(r"\d+", "0", " ".join(_key(stem))) for stem in (label.stem, own)}
    return len(patterns) > 1 and set(_key(own)) <= set(_key(scan.folder.name))


def _of_tumour(paths: list[Path], scan: Group, reasons: dict[Path, str]) -> list[Path]:
    """Without maps of tissues, by their names or their pipeline's; and only those that say tumour, if some do."""
    places = {
        path: "/".join(part for part in path.parts if part not in scan.folder.parts).replace(scan.stem, "")
        for path in paths
    }
    tumours = [path for path in paths if _TUMOUR.search(places[path])]
    kept = tumours or [path for path in paths if not _TISSUE.search(places[path])]
    reasons |= {path: "it seems to be a map of tissues, not of the tumour" for path in paths if path not in kept}
    return kept
