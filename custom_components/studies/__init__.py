"""Comparing methods on a labelled cohort."""

from custom_components.studies.annotation import AnnotationDesign
from custom_components.studies.stream import StreamDesign
from custom_components.studies.study import Study

__all__ = ["AnnotationDesign", "StreamDesign", "Study"]
