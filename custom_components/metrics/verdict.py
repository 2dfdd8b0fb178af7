"""Whether fine-tuning on annotated slices helped, and so which model makes the final masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy import stats

from custom_components.errors import counted

#: With annotations in this many cases, fine-tuning has been the safer choice in trials; with fewer, it can do harm.
ENOUGH_CASES = 12
_LEAST_HELD_OUT = 3
_TOLERATED_LOSS = 0.05


@dataclass(frozen=True)
class Verdict:
    """Dice values are fractions, on the annotated slices of the held-out cases. They are None if they cannot be had.

    Attributes:
        annotated: the number of cases with annotations.
        held_out: how many of them were scored, by models that had not trained on them.
        low: with ``high``, the paired 95% t interval of ``after`` − ``before``.
        use_after: whether the fine-tuned model makes the final masks.
        sentence: all of this, for the report, the console and the model card.
    """

    annotated: int
    held_out: int
    before: float | None
    after: float | None
    low: float | None
    high: float | None
    use_after: bool
    sentence: str


def interval(values: Sequence[float]) -> tuple[float, float | None, float | None]:
    """The mean and its 95% t interval; one value has none."""
    mean = fmean(values)
    if len(values) < 2:
        return mean, None, None
    margin = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return mean, mean - margin, mean + margin


def judge(before: Sequence[float], after: Sequence[float], annotated: int, final: Sequence[float] = ()) -> Verdict:
    """The verdict from each held-out case's Dice under the two models, with ``annotated`` cases in all.

    An interval that excludes zero decides. Otherwise the safer model is used: the fine-tuned one if it has learnt from
    ``ENOUGH_CASES`` and is not over 5 points behind, else the one before. ``final`` is the Dice on the same
    cases once training has gone on with them. It proves no gain, but shows if that last part wrecked the model.

    >>> judge([0.6, 0.7, 0.8], [0.7, 0.79, 0.91], annotated=9).use_after
    True
    """
    if not before:
        sentence = (
            f"With annotations in {counted(annotated, 'case')}, none could be held out to check fine-tuning, so "
            "the model before it makes the final masks; annotate more cases."
        )
        return Verdict(annotated, 0, None, None, None, None, False, sentence)
    gain, low, high = interval([new - old for old, new in zip(before, after, strict=True)])
    is_telling = len(before) >= _LEAST_HELD_OUT
    if final and fmean(final) < fmean(before) - _TOLERATED_LOSS:
        use_after = False
        reason = f"training ended at {100 * fmean(final):.1f}, so the model before it makes the final masks"
    elif is_telling and low is not None and low > 0:
        use_after, reason = True, "it helped, so the fine-tuned model makes the final masks"
    elif is_telling and high is not None and (high < 0 or gain < -_TOLERATED_LOSS):
        use_after, reason = False, "it scored worse, so the model before it makes the final masks"
    elif annotated >= ENOUGH_CASES and is_telling:
        use_after = True
        reason = (
            f"that proves no change, and the fine-tuned model, the safer after {annotated} cases, makes the final masks"
        )
    else:
        use_after, reason = False, "that is too little evidence, so the model before it makes the final masks"
        reason += f"; annotate at least {ENOUGH_CASES if is_telling else 2 * _LEAST_HELD_OUT} cases"
    spread = (
        "" if low is None or high is None else f", 95% interval {max(low, -1) * 100:+.1f} to {min(high, 1) * 100:+.1f}"
    )
    sentence = (
        f"On the annotated slices of {counted(len(before), 'case')} held out from training, fine-tuning took Dice from "
        f"{100 * fmean(before):.1f} to {100 * fmean(after):.1f} ({100 * gain:+.1f}{spread}): {reason}."
    )
    return Verdict(annotated, len(before), fmean(before), fmean(after), low, high, use_after, sentence)


def joint_verdict(verdicts: Sequence[Verdict]) -> Verdict:
    """For an ensemble, of which each model has kept its own better weights. Its Dice values are their means."""
    first = verdicts[0]
    if len(verdicts) == 1 or not first.held_out:
        return first
    before, after = (fmean(getattr(one, name) or 0 for one in verdicts) for name in ("before", "after"))
    sentence = " ".join(f"Model {number}: {one.sentence}" for number, one in enumerate(verdicts, start=1))
    use_after = any(one.use_after for one in verdicts)
    return Verdict(first.annotated, first.held_out, before, after, None, None, use_after, sentence)
