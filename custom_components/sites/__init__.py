"""A site's cases and its output folder, as plain objects."""

from custom_components.sites.cohort import Cohort, TrainingCohort
from custom_components.sites.run_folder import RunFolder
from custom_components.sites.site import Site

__all__ = ["Cohort", "RunFolder", "Site", "TrainingCohort"]
