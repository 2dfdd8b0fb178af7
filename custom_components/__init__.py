"""The code behind the bundles: every ``_target_`` in their configs that is not MONAI's lives here."""

__version__ = "0.3.0"
