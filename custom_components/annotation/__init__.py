"""The annotator's round trip: selections and drafts go out, corrected labels come back."""

from custom_components.annotation.annotations import Annotations
from custom_components.annotation.selection_file import SelectedSlice, Selection, read_selection, write_selection

__all__ = ["Annotations", "SelectedSlice", "Selection", "read_selection", "write_selection"]
