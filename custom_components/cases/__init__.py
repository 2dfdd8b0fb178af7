"""Find, check, read and write cases; label schemes; phantoms."""

from custom_components.cases.case import Case, Source
from custom_components.cases.discovery import Survey, find_cases, survey
from custom_components.cases.geometry import Geometry
from custom_components.cases.nifti import write_nifti
from custom_components.cases.phantoms import make_phantom, write_phantoms
from custom_components.cases.reading import Scan, read_label, read_scan
from custom_components.cases.schemes import SCHEMES

__all__ = [
    "SCHEMES",
    "Case",
    "Geometry",
    "Scan",
    "Source",
    "Survey",
    "find_cases",
    "make_phantom",
    "read_label",
    "read_scan",
    "survey",
    "write_nifti",
    "write_phantoms",
]
