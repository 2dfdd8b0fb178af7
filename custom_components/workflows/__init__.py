"""The jobs that the bundles do, as plain Python: segmenting, selecting, training, adapting, and the chain."""

from custom_components.workflows.adapt import FineTuning, mean_teacher
from custom_components.workflows.api import segment_site
from custom_components.workflows.scan_preparation import ScanPreparation
from custom_components.workflows.segment import segmentation
from custom_components.workflows.select import selection

__all__ = ["FineTuning", "ScanPreparation", "mean_teacher", "segment_site", "segmentation", "selection"]
