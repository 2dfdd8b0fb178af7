"""One returned file: what it holds on each slice, and whether it can be trusted."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from custom_components.annotation.dicom_seg import is_dicom, read_seg_labels
from custom_components.annotation.handouts import Handout, Handouts, as_bytes
from custom_components.annotation.mistakes import (
    DISTINCTIVE_VOXELS,
    dice,
    differs_only_in_numbers,
    is_volume,
    renumbering,
)
from custom_components.annotation.returned import read_labels
from custom_components.annotation.selection_file import unpack
from custom_components.annotation.slicer import NAME_THE_SEGMENTS
from custom_components.cases import SCHEMES, Case, Geometry
from custom_components.cases.nifti import read_voxels
from custom_components.cases.schemes import decode, encode
from custom_components.errors import CaseRefusedError
from custom_components.regions import LEVEL_NAMES

#: In a file's name, the user's word that it is this patient's and that its values are meant.
_AS_IS = re.compile(r"[-_. ]as[-_ ]?is\b", re.IGNORECASE)
#: Labels and drafts of this area, in mm², that have almost nothing in common are not of one tumour.
_LARGE_MM2 = 300


class LabelFile:
    """A case's label file, read against the slices ``asked`` of it. Slices go by their index in the scan's file.

    Attributes:
        labelled: the slices on which it has labels.
        is_volume: it holds a whole tumour.
        is_simulated: it is the label of a fully labelled case, which did not begin as a draft or a mask of ours.
        levels: of the asked slices; of all, if it is a volume and the case is marked as fully corrected.
        drafts: the asked slices' draft values, where they are known.
        base: the model's mask that it began as, if any.

    Raises:
        CaseRefusedError: if it cannot be read, or looks renumbered or like another patient's.
    """

    def __init__(
        self,
        path: Path,
        case: Case,
        geometry: Geometry,
        asked: Sequence[Handout],
        handouts: Handouts,
        label_scheme: str | None,
    ) -> None:
        self.path, self.case, self.geometry, self.asked = path, case, geometry, asked
        self.scheme = asked[-1].selection.scheme or label_scheme or "brats2023"
        self.drafts = {one.item.slice: plane for one in asked if (plane := one.draft_values(geometry)) is not None}
        if is_seg := is_dicom(path):  # It names its patient and its classes, so neither is in doubt.
            self._values, self._unnamed = read_seg_labels(path, case, geometry, self.scheme)
        else:
            self._values, self._unnamed = read_labels(path, geometry, self.scheme, self.drafts)
        self.labelled = {geometry.axial_index(int(at)) for at in np.flatnonzero(self._values.any(axis=(0, 1)))}
        self.selected = {one.item.slice for one in asked}
        self.is_volume = is_volume(self.labelled, self.selected, geometry.spacing[2])
        for one in asked:
            if one.item.slice not in self.drafts:
                plane = one.draft_values(geometry, self.plane(one.item.slice))
                if plane is not None:
                    self.drafts[one.item.slice] = plane
        masks = handouts.masks_of(case.name, geometry) if self.is_volume else ()
        self.base = next(filter(self._began_as, masks), None)

        full = asked[-1].returned.full.get(case.name)
        is_full = full is not None and full.label == path and self.is_volume
        self.is_simulated = is_full and self.base is None and not self.rounds_left_as_drafted()
        self.is_whole = any(one.item.whole for one in asked) and self._can_be_whole()
        indices = range(geometry.shape[2]) if self.is_whole else sorted(self.selected)
        planes = self._values[..., [geometry.axial_index(index) for index in indices]]
        labelled = full if full and self.is_simulated else self._in_scheme(planes, label_scheme)
        levels = decode(planes, labelled)
        self.levels = {index: levels[..., row].copy() for row, index in enumerate(indices)}
        if not self.is_simulated and not is_seg:
            self._check_segments()
            if not _AS_IS.search(path.name):
                self._check_patient(handouts)
                self._check_numbers()

    def plane(self, index: int, of: np.ndarray | None = None) -> np.ndarray:
        """A slice of its values, or of another volume on the grid."""
        return as_bytes((self._values if of is None else of)[..., self.geometry.axial_index(index)])

    def is_draft(self, index: int) -> bool:
        drafts = [one.item.draft for one in self.asked if one.item.slice == index and one.item.draft]
        versions = self.plane(index), encode(self.levels[index], self.scheme)
        return any(draft.matches(values) for draft in drafts for values in versions)

    def is_other_draft(self, index: int) -> bool:
        found = hashlib.sha256(self.plane(index).tobytes()).hexdigest()
        return index in self.labelled and found in self.asked[-1].returned.other_drafts

    def is_model_mask(self, index: int) -> bool:
        return self.base is not None and differs_only_in_numbers(self.plane(index), self.plane(index, self.base))

    def rounds_left_as_drafted(self) -> set[int]:
        """The rounds with a slice that equals its draft, and not by chance."""
        drafted = [(one, one.item.draft) for one in self.asked if one.item.draft]
        return {
            one.round
            for one, draft in drafted
            if draft.voxels >= DISTINCTIVE_VOXELS and draft.matches(self.plane(one.item.slice))
        }

    def painted_beside(self, index: int) -> int | None:
        """The neighbour that was corrected, if it was not asked for and the slice beyond it is untouched."""

        def is_painted(at: int) -> bool:
            if not 0 <= at < self.geometry.shape[2] or at in self.selected:
                return False
            return not self.is_model_mask(at) if self.is_volume and self.base is not None else at in self.labelled

        if self.is_volume and self.base is None:
            return None
        for step in (-1, 1):
            if is_painted(index + step) and not is_painted(index + 2 * step):
                return index + step
        return None

    def _began_as(self, mask: np.ndarray) -> bool:
        others = self.labelled - self.selected
        same = sum(np.array_equal(self.plane(index) > 0, self.plane(index, mask) > 0) for index in others)
        return 2 * same >= len(others) > 0

    def _can_be_whole(self) -> bool:
        """A draft is empty on the other slices because they were not drafted, so it says nothing of them."""
        was_emptied = not self.labelled and any(plane.any() for plane in self.drafts.values())
        return self.is_volume or was_emptied

    def _in_scheme(self, planes: np.ndarray, label_scheme: str | None) -> Case:
        """The case with the scheme to read the file in: the draft's, unless ``label_scheme`` fits clearly better."""
        if len({one.selection.scheme for one in self.asked} - {None}) > 1:
            raise CaseRefusedError(f"{self.path} may answer drafts of two schemes; give each selection its own folder")
        present = set(np.unique(as_bytes(planes)).tolist()) - {0}
        options = [self.scheme, label_scheme] if label_scheme and self._unnamed is None else [self.scheme]
        fitting = [name for name in options if present <= SCHEMES[name].keys()] or options
        if len({tuple(map(SCHEMES[name].get, present)) for name in fitting}) > 1 and present <= {*SCHEMES[fitting[0]]}:
            fitting.sort(key=self._agreement, reverse=True)
            if self._agreement(fitting[0]) <= 2 * self._agreement(fitting[1]):
                values = encode(np.arange(4), self.scheme).tolist()
                meanings = ", ".join(f"{value} {name}" for value, name in zip(values, LEVEL_NAMES, strict=True))
                raise CaseRefusedError(
                    f"{self.path} could be in its draft's scheme, {self.scheme}, or in label_scheme {label_scheme}. "
                    f"Make sure that its values are the draft's ({meanings}), then run without label_scheme"
                )
        return replace(self.case, label=self.path, label_scheme=fitting[0])

    def _agreement(self, scheme: str) -> int:
        """The voxels that have their draft's class, if the file is in ``scheme``."""
        return sum(
            int(((self.plane(index) == value) & (draft == encode(np.array(level), self.scheme))).sum())
            for index, draft in self.drafts.items()
            for value, level in SCHEMES[scheme].items()
            if level
        )

    def _with_drafts(self) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """Its labelled slices in the draft's scheme, their drafts, and their indices."""
        indices = sorted(self.labelled & self.selected)
        values, drafts = np.zeros((2, *self.geometry.shape[:2], len(indices)), dtype=np.uint8)
        for row, index in enumerate(indices):
            values[..., row], drafts[..., row] = encode(self.levels[index], self.scheme), self.drafts.get(index, 0)
        return values, drafts, indices

    def _check_segments(self) -> None:
        """Slicer names a draft's segments after their values, but a new segment after the lowest free number."""
        if self._unnamed is None:
            return
        values, drafts, indices = self._with_drafts()
        unnamed = self._unnamed[..., [self.geometry.axial_index(index) for index in indices]]
        trusted = set(np.unique(values[unnamed & (values == drafts)]).tolist())
        used = self._values[self._unnamed] if self.is_whole else values[unnamed]
        if unknown := set(np.unique(used).tolist()) - trusted:
            raise CaseRefusedError(
                f"{self.path} has a Segment_{min(unknown)} that is not the draft's, so its class is unknown; "
                f"{NAME_THE_SEGMENTS}"
            )

    def _check_numbers(self) -> None:
        values, drafts, _ = self._with_drafts()
        if (self._unnamed is None or self._unnamed.any()) and (moved := renumbering(values, drafts)):
            changes = " and ".join(f"{value} where its draft has {meant}" for value, meant in moved.items())
            raise CaseRefusedError(
                f"{self.path} has {changes}, as when 3D Slicer renumbers an export. In Slicer, {NAME_THE_SEGMENTS}, "
                f"and save as .seg.nrrd. Only if you changed those classes yourself, name it {self.case.name}_as-is"
            )

    def _check_patient(self, handouts: Handouts) -> None:
        values, drafts, indices = self._with_drafts()
        is_edited = not all(map(self.is_draft, indices))
        least = _LARGE_MM2 / (self.geometry.spacing[0] * self.geometry.spacing[1])
        overlap, has_large_drafts = dice(values, drafts), int(np.count_nonzero(drafts)) >= least
        if other := self._resembled(handouts, overlap, has_large_drafts):
            sign = f"it resembles the draft of {other}"
        elif is_edited and has_large_drafts and np.count_nonzero(values) >= least and overlap < 0.1:
            sign = "its labels lie elsewhere than the draft's"
        elif is_edited and self._outside_brain(values, indices) > max(DISTINCTIVE_VOXELS, np.count_nonzero(values) / 4):
            sign = "much of its labels lies outside the brain"
        else:
            return
        raise CaseRefusedError(
            f"{self.path} may be another patient's: {sign}. Open it over the scans of {self.case.name}; only if it "
            f"fits them, name it {self.case.name}_as-is"
        )

    def _resembled(self, handouts: Handouts, own: float, has_large_drafts: bool) -> str | None:
        """Another case, or an earlier scan of this one, whose drafts it follows much better than its own.

        ``own`` is its Dice with those, which are large if ``has_large_drafts``.
        """
        # A whole tumour meets many drafts by chance.
        needed = max(own + 0.3, 0.9 if self.is_volume and not has_large_drafts else 0.75)
        pairs = defaultdict(list)
        for index in self.labelled:
            for other in handouts.by_slice.get(index, ()):
                item, draft = other.item, other.item.draft
                is_own = item.case == self.case.name and item.is_of(self.asked[-1].item.scan)
                if is_own or not draft or draft.voxels < DISTINCTIVE_VOXELS:
                    continue
                name = item.case if item.case != self.case.name else "the scan that this case had before"
                if draft.matches(self.plane(index)) and not (index in self.selected and self.is_draft(index)):
                    return name
                if needed <= 1 and draft.packed and (plane := unpack(draft.packed)).shape == self.geometry.shape[:2]:
                    pairs[name].append((self.plane(index), plane))
        return next((name for name, found in pairs.items() if dice(*np.stack(found, axis=1)) >= needed), None)

    def _outside_brain(self, values: np.ndarray, indices: list[int]) -> int:
        source = self.case.images.get("T1c") or next(iter(self.case.images.values()))
        image, voxels = read_voxels(source.path)
        if not self.geometry.matches(grid := Geometry.of(image)):
            return 0
        volume = grid.to_standard(voxels[..., source.volume or 0])
        planes = volume[..., [self.geometry.axial_index(index) for index in indices]]
        return int(np.count_nonzero(values[(planes == volume[0, 0, 0]) | np.isnan(planes)]))
