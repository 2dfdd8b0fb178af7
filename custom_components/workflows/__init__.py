"""The jobs that the bundles do, as plain Python: segmenting, selecting, training, adapting, and the chain."""

from custom_components.workflows.api import segment_site
from custom_components.workflows.segment import segmentation
from custom_components.workflows.select import selection

__all__ = ["segment_site", "segmentation", "selection"]
