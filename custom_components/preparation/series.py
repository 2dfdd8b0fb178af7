"""A DICOM series as its headers describe it, and what its slices' positions say about it."""

import datetime
import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from custom_components.cases.exports import File
from custom_components.preparation.identities import Person


class Instance(NamedTuple):
    """One file. ``positions`` has a row for each frame; ``orientation`` is the six direction cosines, if it has any."""

    file: File
    number: int | None
    orientation: tuple[float, ...]
    positions: tuple[tuple[float, ...], ...]


@dataclass(eq=False)
class Series:
    """The images of one echo and kind in a DICOM series. Times of the sequence are in ms, and None if not recorded.

    Attributes:
        id: a name that tells nothing about the patient.
        technique: the words of Scanning Sequence, such as ``SE``, ``GR``, ``IR`` and ``EP``.
        agent: whether the headers record a contrast agent.
        started, injected: when the acquisition began, and when the agent was given.
        declared_images, declared_step: the number of slices and the distance between them, according to the headers.
        refers_to: for a segmentation that may be a label, the UIDs of the series that it was drawn on.
        instances: each image once. ``files`` has the duplicates and the ``damaged`` ones too.
    """

    id: str = ""
    person: Person = field(default_factory=Person)
    study_uid: str = ""
    uid: str = ""
    date: datetime.date | None = None
    number: int | None = None
    modality: str = "MR"
    description: str = ""
    body_part: str = ""
    image_type: frozenset[str] = frozenset()
    technique: frozenset[str] = frozenset()
    tr: float | None = None
    te: float | None = None
    ti: float | None = None
    flip: float | None = None
    b_value: float | None = None
    agent: bool = False
    started: datetime.datetime | None = None
    injected: datetime.datetime | None = None
    matrix: tuple[int, int] = (0, 0)
    pixel_mm: float | None = None
    declared_images: int = 0
    declared_step: float | None = None
    refers_to: frozenset[str] = frozenset()
    instances: list[Instance] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    damaged: list[File] = field(default_factory=list)

    @functools.cached_property
    def stack(self) -> list[Instance]:
        """The parallel slices, without the odd picture of where they lie. Empty if the images form no stack."""
        placed = [one for one in self.instances if one.orientation and one.positions]
        if not placed:
            return []
        typical = np.median([one.orientation for one in placed], axis=0)
        parallel = [one for one in placed if np.abs(one.orientation - typical).max() < 0.01]
        if len(parallel) < 0.8 * len(self.instances):
            return []
        return sorted(parallel, key=lambda one: one.number or 0)

    @functools.cached_property
    def normal(self) -> np.ndarray:
        return np.cross(self.stack[0].orientation[:3], self.stack[0].orientation[3:])

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """Where the frames lie along the normal, in mm and in order."""
        return np.sort([np.dot(position, self.normal) for one in self.stack for position in one.positions])

    @property
    def steps(self) -> np.ndarray:
        """The distances between neighbouring slices."""
        steps = np.diff(self.levels)
        return steps[steps > 0.01]

    @property
    def slices(self) -> int:
        return len(self.steps) + 1 if self.stack else 0

    @property
    def volumes(self) -> int:
        return -(-len(self.levels) // max(self.slices, 1))

    @property
    def step_mm(self) -> float:
        return float(np.median(self.steps)) if self.slices > 1 else 0.0

    @property
    def span_mm(self) -> float:
        return float(self.steps.sum()) + self.step_mm

    @property
    def plane(self) -> str:
        return ("sagittal", "coronal", "axial")[int(np.abs(self.normal).argmax())] if self.stack else ""

    @property
    def may_lack_an_end(self) -> bool:
        """Whether the headers suggest slices beyond the first or the last. Some scanners number whole series so."""
        return (self.stack[0].number or 0) > 1 or self.declared_images > self.slices

    def gaps(self) -> str | None:
        """What is wrong with the slices' positions, if anything."""
        if self.slices < 2:
            return None
        steps, numbers = self.steps, sorted({one.number or 0 for one in self.stack})
        step = float(steps.min())
        is_thinned = numbers[-1] - numbers[0] >= 1.5 * len(numbers)
        if is_thinned and self.declared_step and step > 1.5 * self.declared_step:
            step = self.declared_step
        counts = steps / step
        if counts.max() < 1.1:
            return None
        if counts.max() < 1.5:
            return f"its slices are unevenly spaced, from {steps.min():.2f} to {steps.max():.2f} mm apart"
        missing = int((counts.round() - 1).sum())
        return f"{missing} of its {self.slices + missing} slices {'is' if missing == 1 else 'are'} missing"
