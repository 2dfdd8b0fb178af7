"""The vocabulary that every layer shares: four sequences, three nested regions, and the names that people give them.

Inside the package a segmentation is a map of *levels*: 0 background, 1 oedema, 2 non-enhancing core, 3 enhancing
tumour. A region is every voxel at or above its level, so regions nest by construction.
"""

import re
import unicodedata
from collections.abc import Sequence

import torch

from custom_components.errors import InputError

SEQUENCES = ("T1", "T1c", "T2", "FLAIR")
REGIONS = {"ET": 3, "TC": 2, "WT": 1}
LEVEL_NAMES = ("background", "oedema", "non-enhancing core", "enhancing tumour")
#: From the Okabe-Ito palette, which colour-blind readers can tell apart.
LEVEL_COLOURS = ((0, 0, 0), (0, 158, 115), (86, 180, 233), (230, 159, 0))

#: What each meaning of ``meaning_of`` is painted as. A region's outermost level stands for the region.
LEVELS = {"background": 0, "oedema": 1, "non-enhancing core": 2} | REGIONS

_GAP = r"[-_. ]"
#: Regular expressions, for any letter case.
SEQUENCE_SPELLINGS = {
    "T1c": rf"t1w?{_GAP}?(?:ce|c|gd|gad|post)",
    "T1": rf"t1[nw]?(?:{_GAP}?pre)?",
    "FLAIR": rf"(?:t2w?{_GAP}?)?flair|t2f",
    "T2": r"t2w?",
}
_NOT_ENHANCING = r"\b(?:non|un|not|no|without) ?(?:(?:contrast|gd|gadolinium) ?)?(?:enh\w*|cet?\b)|\bn(?:et?|etc|cet)\b"
_CLASS_WORDS = {
    "background": r"background|^bg$|^clear label$",
    "oedema": r"edema|\bo?edem|\bodem|\b(?:flair|t2) (?:hyperinten|abnormal)|\b(?:ed|snfh)\b",
    "non-enhancing core": r"\bne[ck]ro|\bcyst|\bncr\b",
    "ET": r"\benh|contrast ?enh|\b(?:et|cet?)\b",
    "WT": r"\b(?:whole|entire|complete|wt)\b|\bwholetumou?r",
}
_UNCLEAR = (
    r"\b(?:no|non|not|without|except|excluding|minus|outside|or|cavity|resection|brain|vessels?|hypo|peri ?enh)\b"
)


def sequence_named(name: str) -> str | None:
    """The standard name of a sequence in any known spelling, or None."""
    spellings = SEQUENCE_SPELLINGS.items()
    return next((sequence for sequence, pattern in spellings if re.fullmatch(pattern, name, re.IGNORECASE)), None)


def parse_sequence_order(order: str | Sequence[str], key: str = "sequence_order") -> tuple[str, ...]:
    """The standard names of a list of sequences in any known spelling; ``key`` names its origin in errors."""
    names = re.findall(r"[^\s,()\[\]'\"]+", str(order))
    sequences = tuple(str(sequence_named(name)) for name in names)
    if not sequences or not set(sequences) <= set(SEQUENCES) or len(set(sequences)) < len(sequences):
        raise InputError(f"{key} is {order!r}; it must list {', '.join(SEQUENCES)}, each once, in the data's order")
    return sequences


def meaning_of(name: str) -> str | None:
    """The key of ``LEVELS`` that a class's or region's name means. None if it names none of them, or several.

    >>> [meaning_of(name) for name in ("Enhancing core", "unenhancing tumour", "TumorCore", "oedema + necrosis")]
    ['ET', 'non-enhancing core', 'TC', None]
    """
    text = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", str(name)))
    text = " ".join(re.findall(r"[a-z]+\d*", re.sub("[\u0300-\u036f]", "", text).lower()))
    text = re.sub(r"(?<=[a-z]{2})\d+", "", text)
    text, not_enhancing = re.subn(_NOT_ENHANCING, "", text)
    found = {meaning for meaning, pattern in _CLASS_WORDS.items() if re.search(pattern, text)}
    says_core = re.search(r"\b(?:tumou?r)?core\b|\btc\b", text)
    if not_enhancing and "oedema" not in found:
        found.add("non-enhancing core")
        if re.search(r"surround|peri|flair|infiltrat", text):
            return None
    if says_core and not found & {"ET", "non-enhancing core"}:
        found.add("TC")
    return found.pop() if len(found) == 1 and not re.search(_UNCLEAR, text) else None


def to_regions(levels: torch.Tensor) -> torch.Tensor:
    """Levels (N, 1, ...) to ET, TC and WT as booleans (N, 3, ...)."""
    return torch.cat([levels >= level for level in REGIONS.values()], dim=1)


def nest(probabilities: torch.Tensor) -> torch.Tensor:
    """TC ← max(TC, ET), then WT ← max(WT, TC), on (N, 3, ...)."""
    nested = probabilities.clone()
    nested[:, 1].clamp_(min=nested[:, 0])
    nested[:, 2].clamp_(min=nested[:, 1])
    return nested


def to_levels(probabilities: torch.Tensor) -> torch.Tensor:
    """Levels (N, 1, ...) from three region probabilities, at 0.5, or from four class probabilities, by argmax."""
    if probabilities.shape[1] == len(REGIONS):
        return (nest(probabilities) > 0.5).sum(dim=1, keepdim=True, dtype=torch.uint8)
    return probabilities.max(dim=1, keepdim=True).indices.to(torch.uint8)


def activate(logits: torch.Tensor) -> torch.Tensor:
    """Three logits are the regions, under a sigmoid; four are the levels, under a softmax."""
    return logits.float().sigmoid() if logits.shape[1] == len(REGIONS) else logits.float().softmax(dim=1)


def region_probabilities(probabilities: torch.Tensor) -> torch.Tensor:
    """Nested ET, TC and WT probabilities (N, 3, ...) from either kind of output."""
    if probabilities.shape[1] == len(REGIONS):
        return nest(probabilities)
    return probabilities[:, 1:].flip(1).cumsum(dim=1)


def region_logits(logits: torch.Tensor) -> torch.Tensor:
    """The log-odds (N, 3, ...) of ET, TC and WT under a softmax of the four levels' logits."""
    odds = [logits[:, level:].logsumexp(dim=1) - logits[:, :level].logsumexp(dim=1) for level in REGIONS.values()]
    return torch.stack(odds, dim=1)


def level_probabilities(regions: torch.Tensor) -> torch.Tensor:
    """The four levels' probabilities (N, 4, ...) from those of ET, TC and WT."""
    enhancing, core, whole = nest(regions).unbind(dim=1)
    return torch.stack([1 - whole, whole - core, core - enhancing, enhancing], dim=1)
