"""The annotator's round trip: selections and drafts go out, corrected labels come back."""

from custom_components.annotation.annotations import Annotations
from custom_components.annotation.drafts import draft_path, planes_of, write_draft, write_label_names
from custom_components.annotation.kept import Kept
from custom_components.annotation.observing import observe_probabilities, observe_scan, observe_volume
from custom_components.annotation.selection_file import (
    SelectedSlice,
    Selection,
    add_round,
    has_selection,
    read_selection,
    repair_table,
)

__all__ = [
    "Annotations",
    "Kept",
    "SelectedSlice",
    "Selection",
    "add_round",
    "draft_path",
    "has_selection",
    "observe_probabilities",
    "observe_scan",
    "observe_volume",
    "planes_of",
    "read_selection",
    "repair_table",
    "write_draft",
    "write_label_names",
]
