"""The components that configs name to start a run: the launcher, the bundle's folder, and a run's inputs and output."""

from custom_components.bundling.caller import bundle_root
from custom_components.bundling.launcher import launch
from custom_components.models import Model, load_model
from custom_components.models.untrained import model_to_train
from custom_components.runtime import pick_device
from custom_components.sites import Cohort, RunFolder, TrainingCohort
from custom_components.workflows.chain import SiteAdaptation
from custom_components.workflows.rounds import EarlierSelections, load_annotations

__all__ = [
    "Cohort",
    "EarlierSelections",
    "Model",
    "RunFolder",
    "SiteAdaptation",
    "TrainingCohort",
    "bundle_root",
    "launch",
    "load_annotations",
    "load_model",
    "model_to_train",
    "pick_device",
]
