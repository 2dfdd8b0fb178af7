"""Choosing an examination's T1, T1c, T2 and FLAIR among its series. What stays in doubt is left to the user."""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from custom_components.cases.naming import LABEL
from custom_components.preparation.kinds import KINDS, is_reformat, named_contrast, named_other, read_kind, shape_fault
from custom_components.preparation.series import Series
from custom_components.regions import SEQUENCES

WHOLE_SPAN_MM = 120
_HEAD = ("", "BRAIN", "HEAD", "SKULL", "HEADNECK")
#: The kind that a series' images plainly show, if any.
Look = Callable[[Series], str | None]


@dataclass
class Choice:
    """The series of one examination, with their roles.

    Attributes:
        chosen: by sequence, and perhaps the ``label``.
        reasons: why each series has its role, or none.
        doubted: the series that the user has to decide on.
        firm: the sequences that the user chose, or on whose kind two sources agree.
        contrast: how T1 was told from T1c: by the ``user``, by the ``headers``, by their ``order`` in time, or not at
            all (``unknown``). The last two need the images' confirmation.
        problems: why the examination cannot be prepared.
    """

    chosen: dict[str, Series] = field(default_factory=dict)
    reasons: dict[Series, str] = field(default_factory=dict)
    doubted: set[Series] = field(default_factory=set)
    firm: set[str] = field(default_factory=set)
    contrast: str = "user"
    problems: list[str] = field(default_factory=list)

    def doubt(self, series: Sequence[Series], question: str) -> None:
        self.doubted.update(series)
        self.chosen = {role: one for role, one in self.chosen.items() if one not in series}
        self.problems.append(f"{listed(series)}: {question}")


def listed(series: Sequence[Series]) -> str:
    return "series " + " and ".join(one.id if one.number is None else f"{one.number} ({one.id})" for one in series)


def choose(series: Sequence[Series], corrections: Mapping[str, str], look: Look = lambda _: None) -> Choice:
    """Give each series its role. ``corrections`` are the user's roles by series ID, and overrule everything else."""
    choice = Choice()
    _follow_user(choice, series, corrections)
    readings = {one: read_kind(one) for one in series if one not in choice.reasons}
    choice.reasons |= {one: reading.reason for one, reading in readings.items()}
    pools = {kind: [one for one, reading in readings.items() if reading.kinds == {kind}] for kind in KINDS}
    firm = {one for one, reading in readings.items() if reading.is_firm}

    def is_wanted(kind: str) -> bool:
        roles = {"T1", "T1c"} if kind == "T1" else {kind}
        return len([one for one in pools[kind] if not is_reformat(one)]) < len(roles - choice.chosen.keys())

    unclear = [one for one, reading in readings.items() if len(reading.kinds) > 1]
    for one in [one for one in unclear if any(map(is_wanted, readings[one].kinds))]:
        if (kind := look(one)) in readings[one].kinds:
            pools[str(kind)].append(one)
            choice.reasons[one] += f"; its images are those of a {kind}"
            unclear.remove(one)

    for kind in ("T2", "FLAIR"):
        _pick(choice, kind, pools[kind], firm)
    _pick_t1s(choice, pools["T1"], series, firm)
    lacking = {sequence.removesuffix("c") for sequence in SEQUENCES if sequence not in choice.chosen}
    if open_ones := [one for one in unclear if readings[one].kinds & lacking]:
        choice.doubt(open_ones, "neither the headers nor the images settle which sequence this is")
    _pick_label(choice, [one for one in readings if one.refers_to])
    return choice


def _follow_user(choice: Choice, series: Sequence[Series], corrections: Mapping[str, str]) -> None:
    corrected = [one for one in series if one.id in corrections]
    choice.reasons |= dict.fromkeys(corrected, "as set in series.csv")
    for role in (*SEQUENCES, LABEL):
        named = [one for one in corrected if corrections[one.id] == role]
        if named[1:]:
            choice.problems.append(f"{listed(named)} all have the role {role}, which only one can have")
        elif named and role == LABEL and named[0].modality != "SEG":
            choice.problems.append(f"{listed(named)} cannot be the label: it is no DICOM SEG")
        elif named and role != LABEL and (fault := shape_fault(named[0])):
            choice.problems.append(f"{listed(named)} cannot be {role}: {fault}")
        if named:
            choice.chosen[role] = named[0]
            choice.firm.add(role)


def _pick(choice: Choice, role: str, pool: Sequence[Series], firm: set[Series]) -> None:
    """The best of ``pool``; of equal ones the last acquired, since a series is repeated when it went wrong.

    Of several series from that acquisition the first is taken, since the others were computed from it.
    """
    if pool and role not in choice.chosen:
        best = max(_quality(one, firm) for one in pool)
        equal = [one for one in pool if _quality(one, firm) == best]
        if (order := _in_order(equal)) is None:
            choice.doubt(equal, f"each could be {role}, and nothing shows which came last")
            return
        latest = order[-1]
        choice.chosen[role] = next((one for one in order if one.started and one.started == latest.started), latest)
        if choice.chosen[role] in firm:
            choice.firm.add(role)
    for one in pool:
        if one is not (chosen := choice.chosen[role]):
            pairs = zip(_quality(chosen, firm), _quality(one, firm), _MERITS, strict=True)
            last = "is its source" if one.started and one.started == chosen.started else "was acquired later"
            merit = next((merit for its, own, merit in pairs if its != own), last)
            verb = f"{merit}, and is" if chosen in pool else "is"
            choice.reasons[one] += f"; {listed([chosen])} {verb} the {role}"


_MERITS = (
    "is of the head", "covers the whole brain", "is no reformat", "is more surely of this kind", "has thinner slices",
    "is axial", "is complete", "is original", "has smaller pixels",
)  # fmt: skip


def _quality(series: Series, firm: set[Series]) -> tuple[float, ...]:
    """In the order of ``_MERITS``. A damaged series loses only to an equal one, never silently to a worse one."""
    return (
        series.body_part.upper() in _HEAD,
        series.span_mm >= WHOLE_SPAN_MM,
        not is_reformat(series),
        series in firm,
        -sum(series.step_mm > limit for limit in (1.6, 3.6, 6.6)),
        series.plane == "axial" or series.step_mm <= 1.6,
        not series.damaged and not series.gaps(),
        "DERIVED" not in series.image_type,
        (series.pixel_mm or math.inf) <= 1.3,
    )


def _in_order(series: Sequence[Series]) -> list[Series] | None:
    """By their times or else, within one study, their numbers. None if the first or the last is unclear."""
    options: list[list[object]] = [[one.started for one in series]]
    if len({one.study_uid for one in series}) == 1:
        options.append([(one.started, one.number) if one.number is not None else None for one in series])
        options.append([one.number for one in series])
    for keys in options:
        is_known = all(key is not None and (not isinstance(key, tuple) or key[0]) for key in keys)
        if len(series) == 1 or (is_known and len(set(keys)) == len(keys)):
            return [series[index] for index in sorted(range(len(keys)), key=keys.__getitem__)]  # type: ignore[arg-type]
    return None


def _pick_t1s(choice: Choice, pool: list[Series], everything: Sequence[Series], firm: set[Series]) -> None:
    states, is_stated = {}, {}
    for one in pool:
        states[one], reason, is_stated[one] = _contrast_state(one, pool, everything)
        if reason:
            choice.reasons[one] += f"; {reason}"
    before, after, unknown = ([one for one in pool if states[one] is state] for state in (False, True, None))

    wanted = [role for role, own in (("T1", before), ("T1c", after)) if role not in choice.chosen and not own]
    originals = [one for one in unknown if not is_reformat(one)] or unknown
    order = _in_order(originals) if originals else None
    by_images = "the images show which has the contrast agent"
    if len(wanted) == 2 and len(originals) > 1 and (order or len(originals) == 2):
        first, *_, last = order or originals
        before, after = [first], [last]
        choice.contrast = "order" if order else "unknown"
        for one, place in ((first, "first"), (last, "last")):
            choice.reasons[one] += f"; the {place} T1 in time, and {by_images}" if order else f"; {by_images}"
    elif len(wanted) == 1 and originals:
        side, end = (before, 0) if wanted == ["T1"] else (after, -1)
        side += [order[end]] if order else originals
        choice.contrast = "order"
        for one in side:
            choice.reasons[one] += f"; {by_images}"
    elif wanted and originals:
        choice.doubt(originals, "nothing shows whether this T1 was acquired before or after the contrast agent")
    for one in set(unknown) - {*before, *after}:
        choice.reasons[one] += "; nothing shows whether it has the contrast agent"
    _pick(choice, "T1", before, firm)
    _pick(choice, "T1c", after, firm)
    automatic = [one for one in pool if one in choice.chosen.values()]
    if automatic and choice.contrast == "user":
        choice.contrast = "headers" if all(is_stated[one] for one in automatic) else "order"


def _contrast_state(series: Series, t1s: list[Series], everything: Sequence[Series]) -> tuple[bool | None, str, bool]:
    """Whether a T1 has the agent, the reason, and whether its own header says so.

    Scanners may record the agent on all of an examination's series, so that counts only if some T1 lacks it.
    """
    named = named_contrast(series.description)
    tagged = series.agent if len({one.agent for one in t1s}) > 1 else None
    is_contradicted = named is not None and tagged is not None and named != tagged
    if is_contradicted and any(named_contrast(one.description) is tagged and one.agent is named for one in t1s):
        return None, "its name and its record of a contrast agent disagree", False
    if named is not None:
        return named, f"named as {'after' if named else 'before'} the contrast agent", True
    if tagged:
        return True, "it records a contrast agent", True
    given = _agent_given(everything, t1s)
    if given and series.started and series.started != given:
        is_after = series.started > given
        reason = f"acquired {'after' if is_after else 'before any sign of'} the contrast agent"
        return is_after, reason, tagged is not None and not is_after
    return (False, "it records no contrast agent, as another T1 does", True) if tagged is False else (None, "", False)


def _agent_given(everything: Sequence[Series], t1s: list[Series]) -> datetime.datetime | None:
    """The earliest time at which the agent is known to have been given."""
    agent_varies = len({one.agent for one in t1s}) > 1
    times = [one.injected for one in everything]
    for one in everything:
        is_bolus = one.agent and named_other(one.description) == "perfusion"
        if is_bolus or (one in t1s and (named_contrast(one.description) or (agent_varies and one.agent))):
            times.append(one.started)
    return min(filter(None, times), default=None)


def _pick_label(choice: Choice, segmentations: Sequence[Series]) -> None:
    """Several segmentations leave the case without a label, but do not keep it from being prepared."""
    used = {one.uid for one in choice.chosen.values()}
    usable = [one for one in segmentations if one.refers_to & used]
    for one in segmentations:
        choice.reasons[one] = "a segmentation of a series that is not used"
    for one in usable:
        if LABEL in choice.firm or usable[1:]:
            choice.reasons[one] = "one of several segmentations; the one with the role label is used"
        else:
            choice.chosen[LABEL], choice.reasons[one] = one, "the only segmentation of these series"
