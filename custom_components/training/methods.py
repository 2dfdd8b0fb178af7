"""The methods that adapt a 2-D network, by name."""

from custom_components.errors import check_choice
from custom_components.training.comparison import ABD, DPL, UPL, URPC
from custom_components.training.mean_teacher import MeanTeacher
from custom_components.training.slice_learner import SliceLearner

COMPARISON_METHODS: dict[str, type[SliceLearner]] = {"dpl": DPL, "upl": UPL, "urpc": URPC, "abd": ABD}
METHODS: dict[str, type[SliceLearner]] = {"mean_teacher": MeanTeacher, **COMPARISON_METHODS}


def slice_learner(method: str | None) -> type[SliceLearner]:
    """The class of ``method``. None is Mean Teacher."""
    if method is None:
        return MeanTeacher
    check_choice("method", method, METHODS)
    return METHODS[method]
