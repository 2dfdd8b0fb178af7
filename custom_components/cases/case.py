"""Where a case's files are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from custom_components.cases.formats import companions


class Source(NamedTuple):
    """A sequence's file and, in a 4-D file, the index of its volume."""

    path: Path
    volume: int | None = None


class SourceSeries(Protocol):
    """The DICOM series that a sequence was converted from."""

    def uid(self) -> str:
        """Its Series Instance UID, without opening the export. Empty if that is no longer known."""

    def headers(self) -> list[Any]:
        """Its instances as pydicom datasets without pixels, read from the export now, in the order of their numbers.

        Raises:
            CaseRefusedError: if the files are no longer there.
        """


class Preparer(Protocol):
    """Registers and skull-strips raw scans, once for each case."""

    def known(self, case: "Case") -> "Case | None":
        """The prepared case, if these scans have been prepared before."""

    def prepare(self, case: "Case") -> "Case":
        """The prepared case, on the grid of the raw T1c."""

    def moved_label(self, case: "Case") -> np.ndarray | None:
        """The levels of the label on that grid, if preparation moved any sequence that it may be drawn on."""


@dataclass(frozen=True)
class Case:
    """One examination, found but not yet read.

    Attributes:
        name: unique within its cohort; outputs are named after it.
        images: the sequences found, by their names in ``SEQUENCES``.
        label: the reference segmentation, if there is one.
        label_scheme: the scheme that the user or ``dataset.json`` declared.
        problem: why the names alone already rule the case out.
        patient: shared by the examinations of one patient, where names or a data list tell.
        visit: the examination's session, time point or date, as it is written there.
        dicom: the series that the sequences were converted from, if they were.
        prepared: the folder of a prepared case, with ``transforms/<sequence>.tfm``.
        transforms: for a prepared case, the 4 × 4 matrix from its world to that of each raw sequence.
        notes, flags: what the user should know about its preparation, and the signs that it went wrong.
        source_key: stands for the content of a prepared case's images, whose last bits may vary between machines.
        preparer: what ``read_scan`` turns to if the images are raw.
        raw_label: the label that came with such images. Any other, such as a mask, is on the T1c's grid.
        declared_levels: label value to level, as far as ``dataset.json`` says. An inferred scheme must agree with it.
    """

    name: str
    images: Mapping[str, Source]
    label: Path | None = None
    label_scheme: str | None = None
    problem: str | None = None
    patient: str | None = None
    visit: str | None = None
    dicom: Mapping[str, SourceSeries] = field(default_factory=dict, compare=False, repr=False)
    prepared: Path | None = None
    transforms: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    source_key: str | None = None
    preparer: Preparer | None = field(default=None, compare=False, repr=False)
    raw_label: Path | None = field(default=None, compare=False, repr=False)
    declared_levels: Mapping[int, int] = field(default_factory=dict, compare=False, repr=False)

    @property
    def files(self) -> list[Path]:
        """Every file whose content matters, once each: the sequences, the label, and their separate data files."""
        paths = [source.path for source in self.images.values()] + ([self.label] if self.label else [])
        return list(dict.fromkeys(file for path in paths for file in (path, *companions(path))))
