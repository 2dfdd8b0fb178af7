"""Models as plain objects: reading them from bundles and checkpoints, and writing them as bundles."""

from custom_components.models.model import Model
from custom_components.models.sources import load_model

__all__ = ["Model", "load_model"]
