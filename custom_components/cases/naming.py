"""What a file's name says: which case it belongs to and what it holds."""

import re
from typing import NamedTuple

from custom_components.cases.formats import ENDING
from custom_components.regions import SEQUENCE_SPELLINGS, SEQUENCES

LABEL, OTHER = "label", "other"
#: BraTS 2023's, with which we name the files that we write.
SUFFIXES = {"T1": "t1n", "T1c": "t1c", "T2": "t2w", "FLAIR": "t2f"}
_GAP = r"[-_. ]"
_SPELLINGS = {
    **SEQUENCE_SPELLINGS,
    "T1c": rf"{SEQUENCE_SPELLINGS['T1c']}|ct1|t1w?{_GAP}?\+{_GAP}?c",
    LABEL: rf"(?:seg|tumou?r|lesion){_GAP}?mask|d?seg|segm|segmentation|labels?|gt|truth",
    OTHER: r"(?:brain)?mask",
}
_ALTERNATIVES = "|".join(f"(?P<{role}>{spelling})" for role, spelling in _SPELLINGS.items())
_WORD = re.compile(rf"(?:^|{_GAP})(?:{_ALTERNATIVES})(?=$|{_GAP})", re.IGNORECASE)
#: These count only in a name that has none of the words above.
_WEAK_WORD = re.compile(rf"(?:^|{_GAP})(?:(?P<FLAIR>fl)|(?P<T1>mprage))(?=$|{_GAP})", re.IGNORECASE)
_NUMBERED = re.compile(r"(.+)_(000\d)")
_BIDS = re.compile(r"(sub-[a-z0-9+]+(?:_ses-[a-z0-9+]+)?)((?:_[a-z]+-[a-z0-9+]+)*)_([a-z0-9]+)", re.IGNORECASE)
_BIDS_CONTRAST = re.compile(r"_ce-(?!(no|none|pre|native|false)(_|$))|_acq-[^_]*(gd|gad|post|\+c(?![a-z]))")

#: Words for a version of a scan. Of two versions, a stripped and then a registered one is preferred.
STRIPPED = frozenset({"brain", "bet", "ss", "strip", "stripped", "skullstrip", "skullstripped", "masked"})
REGISTERED = frozenset({"reg", "registered", "coreg", "coregistered", "sri", "sri24", "mni", "warped"})
PROCESSING = STRIPPED | REGISTERED | {
    *("to", "skull", "unstripped", "bias", "n4", "corrected", "corr", "norm", "normalized", "normalised", "raw"),
    *("rai", "lps", "ras", "r2s", "resampled", "processed", "preprocessed", "captk"),
}  # fmt: skip
_PROTOCOL = re.compile(
    r"ax|axial|tra|cor|coronal|sag|sagittal|[23]d|[tf]?se|[ft]fe|ir|fs|fc|iso|mpr|space|spc|cube|blade|propeller|"
    r"fl[23]d|\d+mm|dark|fluid|tirm|mprage|bravo|f?spgr|vibe|flair|gd|gad|contrast"
)
_NOT_STRUCTURAL = re.compile(
    r"\b([sde]?dwi|dti|diff\w*|e?adc|trace\w*|b\d{3,4}|perf\w*|dsc|dce|asl|r?cb[vf]|bold|fmri|swi\w*|swan|mip|tof|star|t2star|"
    r"t2s|map|t[12]map|phase|ph|sub|subtraction|locali[sz]er|scout|survey|ct|pd|stir|ciss\w*|ci3d|fiesta|mp2rage)\b"
)
_SERIES = {
    "FLAIR": re.compile(r"flair|\bt2f\b|dark ?fluid|\bda fl\b|\bt2 tirm\b"),
    "T1": re.compile(r"\b(s|[23]d)?t1(?!\d)|\bct1\b|mp ?rage|bravo|spgr|\btfe\b"),
    "T2": re.compile(r"\b(s|[23]d)?t2(?!\d)"),
}
_CONTRAST = re.compile(r"post(?! ?op)|\b(t1w?)?(c|ce|gd|gad|gado\w*|km)\b|\bct1\b|\bcontrast\b")
_NO_CONTRAST = re.compile(r"\b(pre|non|no|wo|without) ?(contrast|gd|gad|c|km)\b|\bnativ")


class FileName(NamedTuple):
    """``role`` is a sequence, ``label``, ``other``, an nnU-Net channel number, or None if the name does not say."""

    stem: str
    role: str | int | None


def parse_file_name(name: str) -> FileName | None:
    """Split an image's name at the last word that names a sequence or a label. None for any other file.

    >>> parse_file_name("sub-07_ce-gad_T1w.nii.gz")
    FileName(stem='sub-07', role='T1c')
    """
    base, is_image = ENDING.subn("", name)
    return parse_base_name(base) if is_image and not name.startswith(".") else None


def parse_base_name(base: str) -> FileName:
    """The same for a name without its ending."""
    if bids := _BIDS.fullmatch(base):
        return _parse_bids(base, *bids.groups())
    words = list(_WORD.finditer(base))
    if not words and (numbered := _NUMBERED.fullmatch(base)):
        return FileName(numbered[1], int(numbered[2]))
    if not (words := words or list(_WEAK_WORD.finditer(base))):
        return FileName(base, None)
    word = words[-1]
    role, stem = word.lastgroup, (base[: word.start()] + base[word.end() :]).strip("_. ")
    if role == "T1" and word[0].lower().endswith("t1w"):
        stem, contrasted = re.subn(r"(^|_)ce-[a-z0-9]+", "", stem, flags=re.IGNORECASE)
        role = "T1c" if contrasted else role
    return FileName(stem, role)


def _parse_bids(base: str, examination: str, entities: str, suffix: str) -> FileName:
    """Only the suffix says what a BIDS file holds."""
    entities = entities.lower()
    if re.fullmatch(r"000\d", suffix):
        return FileName(examination + entities, int(suffix))
    role = role_of(suffix)
    if role == "T1" and _BIDS_CONTRAST.search(entities):
        role = "T1c"
    if role is None and re.search(r"_(desc|label)-\w*(tumou?r|lesion)", entities) and suffix in ("mask", "roi"):
        role = LABEL
    if re.search(r"_part-(?!mag)", entities):
        role = OTHER
    if role is None and suffix.lower() in ("image", "img", "4d", "mri", "stacked"):
        return FileName(base, None)
    return FileName(examination, role or OTHER)


def series_role(base: str) -> str | None:
    """The sequence that a scanner's series description names, from all of its words; ``other``; or None.

    >>> [series_role(name) for name in ("Ax_T1_SE_+C", "5_T1_FLAIR", "t2_tirm_tra_dark-fluid", "T2_star")]
    ['T1c', 'T1', 'FLAIR', 'other']
    """
    text = " ".join(words_of(base.replace("T2*", "T2star")))
    if _NOT_STRUCTURAL.search(re.sub(r"^sub ", "", text)):
        return OTHER
    found = {sequence: match.start() for sequence, pattern in _SERIES.items() if (match := pattern.search(text))}
    if "T1" in found and "T2" in found:  # as in "T2_to_T1": the first is the image, the second its reference
        del found[max(("T1", "T2"), key=found.__getitem__)]
    if "T1" in found and not re.search(r"(flair|t2f) .*\bto\b", text):
        described = re.sub(r" to .*", "", text)
        return "T1c" if _CONTRAST.search(described) and not _NO_CONTRAST.search(described) else "T1"
    return next(iter(found), "FLAIR" if "fl" in text.split() else None)


def role_of(word: str) -> str | None:
    """The sequence, or ``label``, that a single word names."""
    role = (match := _WORD.fullmatch(word) or _WEAK_WORD.fullmatch(word)) and match.lastgroup
    return role if role in (*SEQUENCES, LABEL) else None


def words_of(stem: str) -> list[str]:
    return re.findall(r"[^\W_]+", stem.casefold())


def identity(stem: str) -> frozenset[str]:
    """The words of a stem that may tell whose scan it is: not those for a protocol or a processing step."""
    return frozenset(word for word in words_of(stem) if word not in PROCESSING and not _PROTOCOL.fullmatch(word))
