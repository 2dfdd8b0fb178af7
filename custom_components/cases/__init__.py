"""Find, check, read and write cases; label schemes; phantoms."""

from custom_components.cases.case import Case, Source
from custom_components.cases.discovery import find_cases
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
    "find_cases",
    "make_phantom",
    "read_label",
    "read_scan",
    "write_nifti",
    "write_phantoms",
]
