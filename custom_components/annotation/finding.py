"""What each file in a folder of returned annotations is, by its name."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from custom_components.annotation.dicom_seg import case_of_seg, is_dicom
from custom_components.annotation.selection_file import draft_hashes
from custom_components.cases import Case, find_cases
from custom_components.cases.group import folded
from custom_components.cases.naming import LABEL, parse_file_name
from custom_components.cases.nifti import count_volumes
from custom_components.cases.walking import walk
from custom_components.errors import CaseRefusedError, InputError
from custom_components.regions import SEQUENCE_SPELLINGS

_LABEL_FILE = re.compile(r"(\.nii(\.gz)?|\.nrrd)$")
_TABLE = re.compile(r"\.(csv|tsv|xlsx?|ods|numbers)$")
_DOCUMENT = re.compile(r"(^[^.]*|\.(txt|md|pdf|docx?|rtf|html?|json|log|png|jpe?g|mrml|itksnap|ctbl|label))$")
_ACCESSORY = re.compile(
    r"[.~].*|thumbs\.db|desktop\.ini|(selection|dataset|run)\.json|itksnap_labels\.txt|slicer_colours\.ctbl"
)
#: Digits that do not make a name another patient's.
_HARMLESS_DIGITS = re.compile(
    r"\(\d+\)|(?<![a-z])(v|ver|version|rev|round|copy|final|corrected|edit|edited|segmentation)[-_. ]?\d{1,2}(?!\d)"
    rf"|20\d\d-\d\d-\d\d|(?<![a-z0-9])({'|'.join(SEQUENCE_SPELLINGS.values())})(?![a-z0-9])"
)


class Returned:
    """The files in and below ``folder``, apart from our own results.

    Args:
        names: the cases.
        drafts: the checksums of the drafts that were handed out.
        sources: the cases whose DICOM series a SEG may refer to.

    Attributes:
        labels: the label files, by case.
        full: the cases that have their scans and a label here.
        tables: what may be copies of ``selection.csv``.
        strays: the files that may hold labels but cannot be used, with the reasons.
        documents: what else was not read.
        other_drafts: the checksums of the drafts of other selections nearby.
    """

    def __init__(
        self,
        folder: Path,
        names: Collection[str],
        drafts: Collection[str],
        label_scheme: str | None,
        sources: Collection[Case] = (),
    ) -> None:
        if not folder.exists():
            raise InputError(f"annotations_dir {folder} is not a folder")
        self.folder, self.names = folder, {folded(name): name for name in names}
        self._sources = sources
        self.labels: dict[str, list[Path]] = defaultdict(list)
        self.tables: list[Path] = []
        self.strays: dict[Path, str] = {}
        self.documents: list[Path] = []
        self.other_drafts: set[str] = set()

        cases: list[Case] = []
        with contextlib.suppress(InputError):  # a folder of label files holds no case
            cases = [case for case in find_cases(folder, label_scheme) if len(case.images) > 1 or case.label]
        self.full: Mapping[str, Case] = {
            self.names.get(folded(case.name), case.name): case for case in cases if case.label
        }
        for name, case in self.full.items():
            assert case.label is not None
            self.labels[name].append(case.label)
        of_cases = {path.absolute() for case in cases for path in case.files}
        self._with_scans = {source.path.parent for case in cases for source in case.images.values()}
        for path in dict.fromkeys(self._files(drafts) if folder.is_dir() else ()):
            if path.absolute() not in of_cases and not _ACCESSORY.fullmatch(folded(path.name)):
                self._sort(path)

    def is_beside_scans(self, path: Path) -> bool:
        return path.absolute().parent in self._with_scans

    def _files(self, drafts: Collection[str]) -> Iterator[Path]:
        """Of our output folders, only a copy of this selection is searched: its drafts may be corrected in place."""
        yield from walk(self.folder)
        for record in [*sorted(self.folder.rglob("selection.json")), *self.folder.parent.glob("selection.json")]:
            hashes = draft_hashes(record)
            if not hashes.issubset(drafts):
                self.other_drafts |= hashes.difference(drafts)
            elif hashes and record.is_relative_to(self.folder):
                yield from record.parent.glob("selection*.csv")
                if (record.parent / "drafts").is_dir():
                    yield from walk(record.parent / "drafts")

    def _sort(self, path: Path) -> None:
        name = folded(path.name)
        stem, is_label_file = _LABEL_FILE.subn("", name)
        if is_dicom(path):
            self._match_dicom(path)
        elif _TABLE.search(name):
            self.tables.append(path)
        elif _DOCUMENT.search(name):
            self.documents.append(path)
        elif not is_label_file:
            self._refuse(
                path, "it is neither NIfTI nor .seg.nrrd nor a DICOM SEG; unpack it, or save it as one of those"
            )
        elif not self._is_scan_of_full_case(path):
            self._match(path, stem)

    def _match_dicom(self, path: Path) -> None:
        try:
            case = case_of_seg(path, self._sources)
        except CaseRefusedError as error:
            self.strays[path] = f"{path} was not used: {error}"
            return
        if case:
            self.labels[case].append(path)
        else:
            self.documents.append(path)

    def _is_scan_of_full_case(self, path: Path) -> bool:
        """A case lists no scans if the order of its sequences is not declared, yet its label serves."""
        parsed = parse_file_name(path.name)
        if parsed is None or parsed.stem not in self.full or not self.full[parsed.stem].problem:
            return False
        with contextlib.suppress(CaseRefusedError):  # a broken label file is reported when it is read
            return parsed.role not in (LABEL, None) or count_volumes(path) > 1
        return False

    def _match(self, path: Path, stem: str) -> None:
        case, rest = self._split(stem)
        folders = (folded(part) for part in reversed(path.relative_to(self.folder).parts[:-1]))
        owner = next((self.names[part] for part in folders if part in self.names), None)
        parsed = parse_file_name(f"x {rest}.nii")
        if case and owner and case != owner:
            self._refuse(path, f"it is named after {case}, but lies in the folder of {owner}")
        elif not (case := case or owner):
            self._refuse(path, "its name matches no case; name it after the case that it was drawn on")
        elif re.search(r"\d", _HARMLESS_DIGITS.sub("", rest)) or self._split(rest)[0] not in (None, case):
            self._refuse(path, f"it may be another patient's than {case}; if it was drawn on {case}, name it {case}_v2")
        elif parsed and parsed.role not in (LABEL, None):
            self._refuse(path, f"it is named like a scan or a brain mask; if it is an annotation, name it {case}_seg")
        else:
            self.labels[case].append(path)

    def _split(self, stem: str) -> tuple[str | None, str]:
        """The case with the longest name that is a run of whole words in ``stem``, and the other words."""
        gaps = [gap.start() for gap in re.finditer(r"[-_. (]", stem)]
        spans = [(start, end) for start in (0, *(gap + 1 for gap in gaps)) for end in (*gaps, len(stem)) if start < end]
        for start, end in sorted(spans, key=lambda span: span[0] - span[1]):
            if stem[start:end] in self.names:
                return self.names[stem[start:end]], f"{stem[:start]} {stem[end:]}"
        return None, stem

    def _refuse(self, path: Path, reason: str) -> None:
        """What lies among a data set's scans is that data set's, unless it looks like a label."""
        parsed = parse_file_name(path.name)
        looks_like_label = path.suffix.lower() == ".nrrd" or (parsed and parsed.role in (LABEL, None))
        if self.is_beside_scans(path) and not looks_like_label:
            self.documents.append(path)
        else:
            self.strays[path] = f"{path} was not used: {reason}"
