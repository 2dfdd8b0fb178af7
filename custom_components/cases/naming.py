"""What a file's name says: which case it belongs to and what it holds."""

import re
from typing import NamedTuple

from custom_components.regions import SEQUENCE_SPELLINGS, SEQUENCES

LABEL = "label"
_GAP = r"[-_. ]"
_SPELLINGS = {
    **SEQUENCE_SPELLINGS,
    LABEL: r"d?seg|segm|segmentation|labels?|gt|truth",
    "other": r"(?:brain)?mask",
}
_ALTERNATIVES = "|".join(f"(?P<{role}>{spelling})" for role, spelling in _SPELLINGS.items())
_WORD = re.compile(rf"(?:^|{_GAP})(?:{_ALTERNATIVES})(?=$|{_GAP})", re.IGNORECASE)
_EXTENSION = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.+)_(000\d)")
_BIDS_SUBJECT = re.compile(r"sub-[a-z0-9]+(_ses-[a-z0-9]+)?(?=(_[a-z]+-[a-z0-9]+)*$)", re.IGNORECASE)
_BIDS_CONTRAST = re.compile(r"(^|_)ce-[a-z0-9]+", re.IGNORECASE)


class FileName(NamedTuple):
    """``role`` is a sequence, ``label``, ``other``, an nnU-Net channel number, or None if the name does not say."""

    stem: str
    role: str | int | None


def parse_file_name(name: str) -> FileName | None:
    """Split a NIfTI file's name at the last word that names a sequence or a label. None for any other file.

    >>> parse_file_name("sub-07_ce-gad_T1w.nii.gz")
    FileName(stem='sub-07', role='T1c')
    """
    base, is_nifti = _EXTENSION.subn("", name)
    if not is_nifti or name.startswith("."):
        return None
    words = list(_WORD.finditer(base))
    if not words:
        numbered = _NUMBERED.fullmatch(base)
        return FileName(numbered[1], int(numbered[2])) if numbered else FileName(base, None)
    word = words[-1]
    role, stem = word.lastgroup, (base[: word.start()] + base[word.end() :]).strip("_. ")
    if role == "T1" and word[0].lower().endswith("t1w") and _BIDS_CONTRAST.search(stem):
        role, stem = "T1c", _BIDS_CONTRAST.sub("", stem)
    subject = _BIDS_SUBJECT.match(stem)
    return FileName(subject[0] if subject else stem, role)


def role_of(word: str) -> str | None:
    """The sequence, or ``label``, that a single word names."""
    role = (match := _WORD.fullmatch(word)) and match.lastgroup
    return role if role in (*SEQUENCES, LABEL) else None
