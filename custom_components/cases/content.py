"""What the voxels say against a case: the wrong images, images that do not line up, or an incomplete brain.

Strong evidence is a refusal, and weak evidence a flag. ``benchmarks/content_checks.py`` measures both.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from custom_components.cases.alignment import Match, coherences, explained_share, match_pairs, mirrored_likeness
from custom_components.cases.checks import RAW_SCANS
from custom_components.cases.geometry import Geometry
from custom_components.cases.outline import Outline
from custom_components.cases.preview import PREVIEW_MM, Preview, eroded
from custom_components.cases.skull import has_air, skull_share
from custom_components.cases.values import count_levels, has_ct_air, in_hounsfield_units
from custom_components.cases.weighting import KINDS, enhancement_log_odds, sample_slices, trained_judges
from custom_components.regions import SEQUENCES

MIN_BRAIN_ML, MAX_BRAIN_ML = 450, 2400  # the largest of 67 BraTS brains has 1,924 ml
MIN_OVERLAP = 0.8  # of the smaller brain, which admits a smaller field of view
#: Where a pair is given, the first figure flags and the second refuses.
SKULL_SHARE = (0.55, 0.75)  # a head has about 1, and none of 71 stripped brains has 0.5
COHERENCE = (0.955, 0.975)
EXCHANGED_LOG_ODDS = (1.0, 3.0)
ENHANCEMENT_LOG_ODDS = (1.5, 4.0)
OTHER_KIND_LOG_ODDS = (3.5, 5.0)  # a FLAIR with little tumour is much like a T1
#: One or two sequences are out of register if so far from every other, or typically further than the limit. A true
#: 4 mm can measure under 3, and scanners' distortions alone can put 3 mm between two kinds of sequence.
MIN_APART_MM, MAX_DISPLACEMENT_MM = {1: 2.7, 2: 3.2}, 3.9
MAX_OUTLINE_MM = 3.3
MIN_AGREEMENT = 0.33  # edges in common, plus detail explained; a typical case has 0.85
MAX_MISSING_SHARE = 0.035
MAX_FLAT_SHARE = 0.07
MAX_HOLLOW_ML, MAX_CUT_LESION_CM2 = 10, 4.5
MAX_RIM_SHARE = 0.6
_STRIP = f"skull-strip the scans: {RAW_SCANS}"
_REGISTER = f"register the sequences: {RAW_SCANS}"
CUT_OFF, STOPS = "the brain is cut off by a flat face", "stops inside the brain"
NAMES = "check the files' names, or sequence_order"


class Finding(NamedTuple):
    """``message`` gives the cause and the remedy. If ``is_raw``, registration or skull-stripping may fix it."""

    message: str
    refuses: bool = False
    is_raw: bool = False


def examine(image: np.ndarray, backgrounds: Mapping[str, float], geometry: Geometry) -> Iterator[Finding]:
    """The findings, the more basic first. After a refusal, the later ones may be its consequences.

    Args:
        image: (4, X, Y, Z) as in a ``Scan``.
        backgrounds: for each sequence that is present, the value that was subtracted to make its background zero.
        geometry: the whole grid.
    """
    names = [sequence for sequence in SEQUENCES if sequence in backgrounds]
    if len(names) < len(SEQUENCES):
        image = image[[SEQUENCES.index(name) for name in names]]
    for name, volume in zip(names, image, strict=True):
        yield from _not_mri(name, volume, backgrounds[name], geometry)
    for name, volume in zip(names, image, strict=True):
        yield from skull_findings(name, volume, geometry)

    preview = Preview.of(image, geometry.spacing)
    brain = preview.union
    yield from _size(brain, geometry)
    if not eroded(brain).any():
        return
    yield from _overlap(names, preview)
    yield from _duplicates(names, preview)
    is_ct = [in_hounsfield_units(volume, backgrounds[name]) for name, volume in zip(names, image, strict=True)]
    yield from _weightings(names, preview, is_ct)
    misplaced = list(_alignment(names, preview)) or list(_moved_outline(names, preview))
    yield from misplaced or _coverage(names, preview)
    yield from _mask(names, preview, Outline(brain))


def _graded(measure: float, limits: tuple[float, float], message: str, is_raw: bool = False) -> Iterator[Finding]:
    if measure > limits[0]:
        yield Finding(message, measure > limits[1], is_raw)


def _not_mri(name: str, volume: np.ndarray, background: float, geometry: Geometry) -> Iterator[Finding]:
    if (levels := count_levels(volume, geometry.spacing)) is not None:
        kind = "a mask" if levels <= 1 else "a label map or a mask"
        yield Finding(f"{name} looks like {kind}, not an MR image; {NAMES}", refuses=True)
    elif has_ct_air(background) and in_hounsfield_units(volume, background):
        yield Finding(f"{name} looks like a CT, with air at {background:.0f}; {NAMES}", refuses=True)


def skull_findings(name: str, volume: np.ndarray, geometry: Geometry) -> Iterator[Finding]:
    sample = volume[::3, ::3, ::3]
    count = np.count_nonzero(sample) / sample.size * volume.size
    ml, filled = count * geometry.voxel_ml, count / np.prod(geometry.shape)
    if ml > MAX_BRAIN_ML or filled > 0.95:
        cause = f"{name} has signal in {ml:.0f} ml, {filled:.0%} of the image, so the skull seems to be still on"
        is_head = (
            filled > 0.95 or has_air(volume) or skull_share(volume, geometry.spacing, name == "T1") > SKULL_SHARE[0]
        )
        yield Finding(f"{cause}, or the voxel size is wrong; {_STRIP}", refuses=True, is_raw=bool(is_head))
    elif name != "T2":  # in a z-scored T2, white matter is as dark as bone
        share = skull_share(volume, geometry.spacing, has_bright_fat=name == "T1")
        cause = f"{share:.0%} of the surface in {name} looks like scalp and bone, so the skull seems to be still on"
        yield from _graded(share, SKULL_SHARE, f"{cause}; {_STRIP}", is_raw=True)


def _size(brain: np.ndarray, geometry: Geometry) -> Iterator[Finding]:
    """A brain that is too small or too flat, unless it was cut: that is ``_mask``'s finding."""
    ml, extents = int(np.count_nonzero(brain)) * PREVIEW_MM**3 / 1000, (np.array(brain.shape) - 2) * PREVIEW_MM
    if ml > MIN_BRAIN_ML and extents.min() > 0.56 * extents.max():
        return
    areas = np.count_nonzero(brain, axis=tuple({0, 1, 2} - {int(extents.argmin())}))
    is_cut = extents.max() > 120 and np.abs(np.diff(areas)).max() > 0.6 * areas.max()
    size = f"{' x '.join(f'{side:.0f}' for side in extents)} mm and {ml:.0f} ml"
    voxels = " x ".join(f"{mm:.3g}" for mm in geometry.spacing)
    if is_cut:
        yield Finding(f"the scan is a slab of {size}, so tumour beyond it is missed; check that, and the voxel size")
    else:
        cause = f"the brain measures {size}, so the voxel size of {voxels} mm seems wrong, and so would every volume be"
        yield Finding(f"{cause}; restore it in the headers", refuses=ml < MIN_BRAIN_ML)


def _overlap(names: list[str], preview: Preview) -> Iterator[Finding]:
    brains = dict(zip(names, preview.brains.numpy(), strict=True))
    for first, second in itertools.combinations(names, 2):
        smaller = min(int(np.count_nonzero(brains[name])) for name in (first, second))
        overlap = np.count_nonzero(brains[first] & brains[second]) / max(smaller, 1)
        if overlap < MIN_OVERLAP:
            one, other = (np.argwhere(brains[name]).mean(axis=0) if smaller else 0 for name in (first, second))
            mm = np.linalg.norm(one - other) * PREVIEW_MM
            cause = f"the brains in {first} and {second} overlap by only {overlap:.0%}, and lie {mm:.0f} mm apart"
            yield Finding(f"{cause}; {_REGISTER}", refuses=True, is_raw=True)
            return


def _duplicates(names: list[str], preview: Preview) -> Iterator[Finding]:
    alike = coherences(preview)
    for first, second in itertools.combinations(range(len(names)), 2):
        cause = f"{names[first]} and {names[second]} are the same image, apart from any scaling and noise"
        yield from _graded(alike[first, second], COHERENCE, f"{cause}; give each sequence its own scan")


def _weightings(names: list[str], preview: Preview, is_ct: list[bool]) -> Iterator[Finding]:
    logits = trained_judges().kind(*sample_slices(preview)).numpy()
    expected = [KINDS.index(name.removesuffix("c")) for name in names]
    gains = logits - logits[range(len(names)), expected][:, None]
    ct_gains, gains = gains[:, KINDS.index("CT")], gains[:, : KINDS.index("CT")]
    for name, gain, hounsfield in zip(names, ct_gains, is_ct, strict=True):
        if hounsfield and gain > (2.5 if all(is_ct) else 0):  # MR images may all be on so small a scale
            yield Finding(f"{name} looks like a CT, by its contrast and its values; {NAMES}", refuses=True)
            return

    findings: list[Finding] = []
    for first, second in itertools.combinations(range(len(names)), 2):
        one, other = gains[first, expected[second]], gains[second, expected[first]]
        cause = f"{names[first]} looks like a {KINDS[expected[second]]}, and {names[second]} like a "
        cause += f"{KINDS[expected[first]]}, so they seem to be exchanged"
        findings += _graded(one + other, EXCHANGED_LOG_ODDS, f"{cause}; {NAMES}")
    for name, gain in zip(names, gains, strict=True):
        findings += _graded(gain.max(), OTHER_KIND_LOG_ODDS, f"{name} looks like a {KINDS[gain.argmax()]}; {NAMES}")
    if not findings and names[:2] == ["T1", "T1c"]:
        cause = "T1 looks contrast-enhanced, and T1c does not, so they seem to be exchanged"
        findings += _graded(-enhancement_log_odds(preview), ENHANCEMENT_LOG_ODDS, f"{cause}; {NAMES}")
    if findings:
        yield max(findings, key=lambda finding: finding.refuses)


def _alignment(names: list[str], preview: Preview) -> Iterator[Finding]:
    matches = match_pairs(preview)
    channels = range(len(names))

    def across(group: tuple[int, ...]) -> list[Match]:
        return [match for (first, second), match in matches.items() if (first in group) != (second in group)]

    def named(group: tuple[int, ...]) -> str:
        return " and ".join(names[channel] for channel in group)

    groups = [group for size in (1, 2) for group in itertools.combinations(channels, size) if across(group)]
    if not groups:
        return
    group = min(groups, key=lambda group: (max(match.likeness for match in across(group)), 0 in group))
    likeness = max(match.likeness for match in across(group))
    subject = named(group) + (" seems" if len(group) == 1 else " seem")
    if likeness < MIN_AGREEMENT and mirrored_likeness(preview, group) > max(1.25 * likeness, 0.2):
        yield Finding(f"{subject} to be mirrored against the other sequences; check the headers' orientation")
        return
    if likeness < MIN_AGREEMENT and likeness + explained_share(preview, group) < MIN_AGREEMENT:
        mm = np.median([match.mm for match in across(group)])
        cause = f"{subject} to be from another patient, or out of register: the best fit, {mm:.1f} mm away, is poor"
        yield Finding(f"{cause}; check the files, or {_REGISTER}", is_raw=True)
        return
    distances = {group: [match.mm for match in across(group)] for group in groups if len(group) == 1 or 1 not in group}
    apart = [group for group, mm in distances.items() if min(mm) > MIN_APART_MM[len(group)]]
    far = [group for group, mm in distances.items() if len(group) == 1 and np.median(mm) > MAX_DISPLACEMENT_MM]
    if moved := [group for group in apart if len(group) == 1] or apart or far:
        parts = [f"{named(group)} by {np.median(distances[group]):.1f} mm" for group in moved]
        yield Finding(f"out of register: {', '.join(parts)}; {_REGISTER}", is_raw=True)


def _moved_outline(names: list[str], preview: Preview) -> Iterator[Finding]:
    """A sequence that was moved after skull-stripping has the same brain as T1c, or the first, at another place."""
    sizes, centres = [], []
    for brain in preview.brains.numpy():
        profiles = [brain.sum(axis=axes) for axes in ((1, 2), (0, 2), (0, 1))]
        sizes.append(max(int(profiles[0].sum()), 1))
        centres.append(np.array([np.arange(len(profile)) @ profile for profile in profiles]) / sizes[-1])
    reference = names.index("T1c") if "T1c" in names else 0
    for name, size, centre in zip(names, sizes, centres, strict=True):
        mm = np.linalg.norm(centre - centres[reference]) * PREVIEW_MM
        if mm > MAX_OUTLINE_MM and abs(size / sizes[reference] - 1) < 0.03:
            yield Finding(
                f"out of register: the outlines of {name} and {names[reference]} by {mm:.1f} mm; {_REGISTER}",
                is_raw=True,
            )
            return


def _coverage(names: list[str], preview: Preview) -> Iterator[Finding]:
    brains = preview.brains.numpy()
    whole = preview.union
    for name, brain in zip(names, brains, strict=True):
        missing = whole & ~brain
        thick = missing & ~eroded(~eroded(missing))  # a thin rim is only another mask
        if np.count_nonzero(thick) > MAX_MISSING_SHARE * np.count_nonzero(whole):
            share = np.count_nonzero(missing) / np.count_nonzero(whole)
            yield Finding(f"{name} {STOPS}, and lacks {share:.0%} of it; check the mask there")


def _mask(names: list[str], preview: Preview, outline: Outline) -> Iterator[Finding]:
    values = dict(zip(names, preview.values.numpy(), strict=True))
    again = f"check the brain mask: {RAW_SCANS}"
    if outline.flat_share() > MAX_FLAT_SHARE:
        yield Finding(f"{CUT_OFF}, so tumour beyond it is missed; check the field of view")
    if "FLAIR" in values and (area := outline.cut_lesion_cm2(values["FLAIR"])) > MAX_CUT_LESION_CM2:
        yield Finding(f"the brain mask seems to cut through {area:.0f} cm² of lesion; {again}")
    elif (ml := outline.hollow_ml()) > MAX_HOLLOW_ML:
        yield Finding(f"the brain mask has a hole or a dent of about {ml:.0f} ml, which may be tumour; {again}")
    shares = {name: outline.bright_share(volume, 90) for name, volume in values.items() if name in ("T1", "T1c")}
    name = max(shares, key=shares.__getitem__)
    if shares[name] > MAX_RIM_SHARE:
        yield Finding(f"{shares[name]:.0%} of the surface in {name} is bright, like a rim of dura or scalp; {again}")
