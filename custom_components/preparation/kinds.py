"""What a series' name and acquisition parameters say that it is."""

import re
from typing import NamedTuple

from custom_components.cases.naming import OTHER, series_role, words_of
from custom_components.preparation.series import Series

KINDS = ("T1", "T2", "FLAIR")
MIN_SPAN_MM = 80  # a brain is about 130 mm from side to side, and more along its other axes
#: Series that are none of the four: what they are, the words in their names, and the values of their Image Type.
_OTHERS = (
    (
        "a localiser",
        r"loc|locali[sz]\w+|\w*scout|survey|smartbrain|scanogram|3 ?pl\w*|calibration|asset|cal",
        "LOCALIZER",
    ),
    ("diffusion", r"[sdei]?dwi|dti|dw|diff\w*|e?adc|trace\w*|b ?\d{3,4}|fa$|mddw|resolve", "DIFFUSION ADC TRACEW FA"),
    ("perfusion", r"perf\w*|pwi|dsc|dce|p?c?asl|r?cb[vf]|mtt|ttp|dyn|dynamic", "PERFUSION ASL"),
    ("a subtraction", r"sub|subs|subtr\w*|sous\w*|minus", "SUB SUBTRACTION SUBTRACTED"),
    ("a projection or an angiogram", r"mip|minip|tof|mr[av]|angio\w*|mrcp", "MIP MNIP MIN_IP PROJECTION"),
    ("susceptibility-weighted", r"v?swi\w*|swan|hemo|t2 ?star|t2s|t2w? ffe|t2 fl2d|medic|merge", "SWI T2_STAR"),
    ("a map, or no magnitude image", r"\w*map\w*|b0|phase|fat only", "P PHASE I IMAGINARY F FAT MAP FIELDMAPHZ"),
    ("a screen shot", r"screen ?save|screenshot", "SCREEN"),
    ("a heavily T2-weighted image of the cisterns", r"\w*ciss\w*|ci3d|fiesta|basg|bffe|trufi\w*", ""),
    (
        "of another part of the body, or of a small part of the head",
        r"[ctl] ?spine?|[ctl]sp|spine|cervical|thoracic|lumbar|[hbl]ws|orbits?|iams?|iacs?|i a c|pituitary|sella",
        "",
    ),
)
_REFORMAT_TYPES = {"MPR", "REFORMATTED", "RESAMPLED"}
_REFORMAT = re.compile(r"reformat\w*|\brfmt\b|\brecon\b|\bmpr (ax|tra|cor|sag|range)\w*$|\b(ax|tra|cor|sag)\w* .*mpr$")
_WITHOUT = re.compile(
    r"(?<![a-z])(pre(?![a-z]|[-_ ]?op)|pre[-_ ]?(con|gad|gd)|nativ|unenhanced|plain|w/?o(?![a-z])|without|"
    r"ohne|sans|senza|(non?|sin)[-_ ]?(con|gad|gd|km|c(?![a-z])))|(?<![a-z0-9])-c(?![a-z])|(?<![a-z])c-(?![a-z0-9])"
)
_WITH = re.compile(
    r"post(?![-_ ]?op|erior| fossa)|\+ ?[ck](?![a-z])|t1w?(ce?|gd)(?![a-z])|"
    r"(?<![a-z])((c|ce|gd|gad|km|mdc|cm?t1)(?![a-z])|gado|contrast)"
)


class Reading(NamedTuple):
    """The ``kinds`` that a series may be, out of ``KINDS``, and the ``reason``. ``is_firm`` if two sources agree."""

    kinds: frozenset[str]
    reason: str
    is_firm: bool = False


def read_kind(series: Series) -> Reading:
    """No kind means that it is none of the four; several, that only the images can tell."""
    if reason := _unusable(series):
        return Reading(frozenset(), reason)
    named, (timed, other) = named_kind(series.description), _timed_kinds(series)
    times = ", ".join(f"{key} {ms:g}" for key, ms in (("TR", series.tr), ("TE", series.te), ("TI", series.ti)) if ms)
    if named in timed:
        return Reading(frozenset({named}), f"{named} by its name and by {times} ms", is_firm=True)
    if other:
        return Reading(frozenset(), f"{other} by {times} ms")
    if named == "FLAIR" and timed == ("T1",):
        return Reading(frozenset(timed), f"a T1-weighted FLAIR by {times} ms")
    if named and timed:
        return Reading(frozenset({named, *timed}), f"named like a {named}, but {' or '.join(timed)} by {times} ms")
    if named:
        return Reading(frozenset({named}), f"{named} by its name")
    if timed:
        return Reading(frozenset(timed), f"{' or '.join(timed)} by {times} ms")
    if series.tr and series.te:
        return Reading(frozenset(), f"neither its name nor {times} ms fit one of the four")
    return Reading(frozenset(KINDS), "neither its name nor its parameters say what it is")


def named_kind(description: str) -> str | None:
    role = series_role(description)
    return None if role in (None, OTHER) else str(role).removesuffix("c")


def named_other(description: str) -> str | None:
    """What a name says that a series is, if that is none of the four."""
    text = " ".join(words_of(description.replace("T2*", "T2star").replace("t2*", "t2star")))
    if found := next((what for what, words, _ in _OTHERS if re.search(rf"\b({words})\b", text)), None):
        return found
    return "another kind of image" if series_role(description) == OTHER else None


def named_contrast(description: str) -> bool | None:
    """Whether a name says that the contrast agent had been given. None if it does not say, or says both.

    >>> [named_contrast(name) for name in ("AX T1 C+", "T1 -C", "T1 pre-op", "t1_pre_gad", "T1 PRE/POST")]
    [True, False, None, False, None]
    """
    text, names_request = re.subn(r"w ?[/&] ?wo|wo ?[/&] ?w\b|with and without", "", description.casefold())
    if names_request:  # which says nothing of this series
        text = text.replace("contrast", "")
    if _WITHOUT.search(text):
        return None if re.search(r"post(?![-_ ]?op)", text) else False
    return True if _WITH.search(text) else None


def is_reformat(series: Series) -> bool:
    """Siemens's MPRAGE is named ``mpr`` too, so a name counts only if the images are not marked as original."""
    is_named = "ORIGINAL" not in series.image_type and _REFORMAT.search(" ".join(words_of(series.description)))
    return bool(is_named or _REFORMAT_TYPES & series.image_type)


def _unusable(series: Series) -> str | None:
    if series.modality != "MR":
        return f"its modality is {series.modality or 'not given'}, not MR"
    if what := named_other(series.description):
        return f"{what}, by its name"
    if what := next((what for what, _, types in _OTHERS if series.image_type & set(types.split())), None):
        return f"{what}, by its image type"
    if series.b_value or "EP" in series.technique or "MOSAIC" in series.image_type:
        return "echo-planar, as diffusion, perfusion and functional series are"
    return shape_fault(series) or (f"it covers only {series.span_mm:.0f} mm" if series.span_mm < MIN_SPAN_MM else None)


def shape_fault(series: Series) -> str | None:
    """Why a series cannot be one 3-D image, whatever it shows."""
    if not series.stack:
        return "its images are no stack of parallel slices"
    if series.volumes > 1:
        return f"it has up to {series.volumes} images at each position, not one"
    return "it is a single image" if series.slices < 2 else None


def _timed_kinds(series: Series) -> tuple[tuple[str, ...], str | None]:
    """The kinds that the parameters allow, and what else the series is unless its name says one of those."""
    tr, te, ti, flip, technique = series.tr, series.te, series.ti, series.flip or 0, series.technique
    if not tr or not te:
        return (), None
    if ti and ti > 50:
        if ti < 350 and tr > 1500 and te > 15:
            return (), "STIR"
        if te <= 40:
            return ("T1",), None
        return (("FLAIR",), None) if ti >= 1200 and tr >= 3000 and te >= 60 else ((), None)
    if te >= 60 and tr >= 1000:  # Many FLAIRs do not record their inversion time.
        may_be_inverted = "IR" in technique or tr >= 4500
        return (("T2", "FLAIR") if may_be_inverted else ("T2",)), None
    if "GR" in technique and te >= 12:
        return (), "T2*-weighted"
    if tr < 15 and flip > 35:
        return (), "a balanced steady-state image"
    if te <= 35 and (tr <= 1000 or te < 6 or "IR" in technique):
        return ("T1",), None
    return (("T1",), "proton-density-weighted") if te < 60 and tr > 1000 else ((), None)
