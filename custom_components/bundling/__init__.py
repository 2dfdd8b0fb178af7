"""What turns configs into runs: checks, cohorts, model folders and output folders."""

from custom_components.bundling.chain import SiteAdaptation
from custom_components.bundling.cohort import Cohort, TrainingCohort
from custom_components.bundling.launcher import launch
from custom_components.bundling.rounds import EarlierSelections, load_annotations
from custom_components.bundling.run_folder import RunFolder
from custom_components.bundling.workflow import bundle_root
from custom_components.models.model import Model
from custom_components.models.sources import load_model
from custom_components.models.untrained import model_to_train
from custom_components.runtime import pick_device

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
