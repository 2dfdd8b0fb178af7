"""Test-time adaptation. Tensors in, tensors out: nothing here knows of files, configs or engines."""

from custom_components.tta.adapter import Adapter, Prediction
from custom_components.tta.methods import METHODS, create_adapter
from custom_components.tta.vista import Vista
from custom_components.tta.vista_paper import VistaPaper

__all__ = ["METHODS", "Adapter", "Prediction", "Vista", "VistaPaper", "create_adapter"]
