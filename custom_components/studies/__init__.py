"""Comparing methods on a labelled cohort."""

from custom_components.studies.designs import AnnotationDesign, StreamDesign
from custom_components.studies.study import Study

__all__ = ["AnnotationDesign", "StreamDesign", "Study"]
