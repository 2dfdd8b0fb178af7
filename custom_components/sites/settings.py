"""Which of a run's settings decide its results."""

from collections.abc import Mapping
from typing import Any

from custom_components.models.configs import PLACES

#: They say where or how a run computes, or ask for work to be repeated.
_INCIDENTAL = {*PLACES, "bundle_root", "overwrite", "redo", "device", "num_workers", "displayable_configs", "presets"}
#: On a growing site they decide which cases or slices are processed, but not the result for any of them.
_ADMITTING = {"allow_missing", "accept_cases", "label_scheme", "sequence_order", "budget", "round"}
#: They only connect the other components. What they read is in the fingerprint by its content.
_WIRING = {
    *("torch_device", "network_def", "model", "cohort", "dataset", "annotations", "earlier", "output"),
    *("results", "handlers", "evaluator", "post_transforms", "chain", "run"),
}
#: The results in one folder must agree on these.
FIXED = ("output_scheme", "simulate_site")


def is_component(value: Any) -> bool:
    """Whether a config's value is, or holds, something that MONAI instantiates."""
    if isinstance(value, Mapping):
        return "_target_" in value or any(map(is_component, value.values()))
    return isinstance(value, list | tuple) and any(map(is_component, value))


def deciding(config: Mapping[str, Any], grows: bool) -> dict[str, Any]:
    """The user's keys, and the literal arguments of the components that compute, by their ids."""
    ignored = _INCIDENTAL | _WIRING | (_ADMITTING if grows else set())
    return _literals({key: value for key, value in config.items() if key not in ignored})


def _literals(value: Any, at: str = "") -> dict[str, Any]:
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {key: leaf for name, item in items for key, leaf in _literals(item, f"{at}#{name}").items()}
    is_reference = isinstance(value, str) and value.startswith(("@", "$@"))
    return {} if value is None or is_reference else {at: value}
