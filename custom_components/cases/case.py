"""Where a case's files are."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from custom_components.cases.formats import companions


class Source(NamedTuple):
    """A sequence's file and, in a 4-D file, the index of its volume."""

    path: Path
    volume: int | None = None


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
    """

    name: str
    images: Mapping[str, Source]
    label: Path | None = None
    label_scheme: str | None = None
    problem: str | None = None
    patient: str | None = None
    visit: str | None = None

    @property
    def files(self) -> list[Path]:
        """Every file whose content matters, once each: the sequences, the label, and their separate data files."""
        paths = [source.path for source in self.images.values()] + ([self.label] if self.label else [])
        return list(dict.fromkeys(file for path in paths for file in (path, *companions(path))))
