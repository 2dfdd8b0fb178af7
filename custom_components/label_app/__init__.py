"""MONAI Label: what the bundles need in its stock app, and an app of our own. Only ``app`` and ``server`` need it."""

from custom_components.label_app.replies import ChooseSlicesd, ToReplyd
from custom_components.label_app.stream import Stream

__all__ = ["ChooseSlicesd", "Stream", "ToReplyd"]
