"""The methods that the VISTA paper compares with, ported to 3-D and to sigmoid outputs."""

from custom_components.tta.comparison.case_norm import CaseNorm
from custom_components.tta.comparison.come import COME
from custom_components.tta.comparison.eata import EATA
from custom_components.tta.comparison.membn import MemBN
from custom_components.tta.comparison.prompted_shape import PASS
from custom_components.tta.comparison.smart import SmaRT
from custom_components.tta.comparison.tent import Tent
from custom_components.tta.comparison.testfit import TestFit
from custom_components.tta.comparison.vptta import VPTTA

__all__ = ["COME", "EATA", "PASS", "VPTTA", "CaseNorm", "MemBN", "SmaRT", "Tent", "TestFit"]
