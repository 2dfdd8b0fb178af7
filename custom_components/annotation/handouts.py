"""What was handed out, and what else the model has drawn: the things that a returned file is compared with."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from custom_components.annotation.drafts import draft_path
from custom_components.annotation.finding import Returned
from custom_components.annotation.returned import read_returned
from custom_components.annotation.selection_file import SelectedSlice, Selection, unpack
from custom_components.cases import Geometry
from custom_components.errors import CaseRefusedError


@dataclass(eq=False)
class Handout:
    """A selected slice, with its selection and the folder that it comes back in.

    Attributes:
        round: counted over all selections.
        copied_mark: it is marked in a copy of ``selection.csv``, and not in the original.
    """

    item: SelectedSlice
    selection: Selection
    returned: Returned
    round: int
    copied_mark: bool = False

    @property
    def token(self) -> str:
        """Tells it from the same slice with another draft, or in another round."""
        return f"{self.item.slice}/{self.item.round}/{self.item.draft.sha256[:12] if self.item.draft else ''}"

    def draft_values(self, geometry: Geometry, returned: np.ndarray | None = None) -> np.ndarray | None:
        """The draft's slice. Format 1 has only its checksum, which the draft's file or a renumbered copy may match."""
        draft = self.item.draft
        if draft is None:
            return None
        guesses = filter(draft.matches, self._guess(geometry, returned))
        plane = unpack(draft.packed) if draft.packed else next(guesses, None)
        return plane if plane is not None and plane.shape == geometry.shape[:2] else None

    def _guess(self, geometry: Geometry, returned: np.ndarray | None) -> Iterator[np.ndarray]:
        if returned is not None and returned.max() < 5:
            yield from (np.array([0, *order], np.uint8)[returned] for order in itertools.permutations(range(1, 5)))
        if self.selection.folder and self.item.slice < geometry.shape[2]:
            with contextlib.suppress(CaseRefusedError):
                path = draft_path(self.selection.folder, self.item.case, self.item.round)
                yield as_bytes(read_returned(path, geometry, "brats2023")[..., geometry.axial_index(self.item.slice)])


class Handouts:
    """All handouts, by case and by slice, and the folders of the model's masks.

    Those are ``masks``, and the ``masks`` folders of our results beside a selection or below a folder of annotations.
    """

    def __init__(self, handouts: Sequence[Handout], masks: Sequence[Path]) -> None:
        self.all, self._masks = handouts, masks
        self.by_case: dict[str, list[Handout]] = defaultdict(list)
        self.by_slice: dict[int, list[Handout]] = defaultdict(list)
        for handout in handouts:
            self.by_case[handout.item.case].append(handout)
            self.by_slice[handout.item.slice].append(handout)

    def masks_of(self, name: str, geometry: Geometry) -> Iterator[np.ndarray]:
        for folder in self._mask_folders:
            if (path := folder / f"{name}.nii.gz").is_file():
                with contextlib.suppress(CaseRefusedError):  # of a scan that has been replaced
                    yield as_bytes(read_returned(path, geometry, "brats2023"))

    @functools.cached_property
    def _mask_folders(self) -> list[Path]:
        below = {handout.returned.folder for handout in self.all}
        selections = {handout.selection.folder for handout in self.all if handout.selection.folder}
        beside = {folder.absolute().parent for folder in below | selections}
        records = [record for folder in beside for record in (*folder.glob("run.json"), *folder.glob("*/run.json"))]
        records += [record for folder in below for record in folder.rglob("run.json")]
        return [*self._masks, *sorted({record.with_name("masks") for record in records})]


def as_bytes(values: np.ndarray) -> np.ndarray:
    """File values as uint8, for comparing them; whether they are labels is checked elsewhere."""
    return values if values.dtype == np.uint8 else np.rint(np.nan_to_num(values)).clip(0, 255).astype(np.uint8)
