"""What turns configs into runs: checks, cohorts, model folders and output folders."""

from custom_components.arguments import pick_device
from custom_components.bundling.cohort import Cohort, TrainingCohort
from custom_components.bundling.launch import launch
from custom_components.bundling.model import Model, load_model, model_to_train
from custom_components.bundling.run_folder import RunFolder
from custom_components.bundling.workflow import bundle_root

__all__ = [
    "Cohort",
    "Model",
    "RunFolder",
    "TrainingCohort",
    "bundle_root",
    "launch",
    "load_model",
    "model_to_train",
    "pick_device",
]
