"""Where the frames of DICOM images lie, whether each has its own file or they share one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from pydicom import Dataset

from custom_components.preparation.volume import RAS_TO_LPS, Grid


class Frame(NamedTuple):
    """One plane of an ``instance``. ``number`` counts from 1, and is None in a single-frame image."""

    instance: Dataset
    number: int | None

    def get(self, group: str, keyword: str) -> Any:
        """An attribute from the frame's own functional ``group``, the shared one, or the instance itself."""
        own = self.instance.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.instance.get("SharedFunctionalGroupsSequence") or []
        for groups in (*([own[self.number - 1]] if self.number else ()), *shared):
            if groups.get(group) and groups[group][0].get(keyword) is not None:
                return groups[group][0].get(keyword)
        return self.instance.get(keyword)

    def _numbers(self, group: str, keyword: str, count: int) -> np.ndarray:
        values = np.array(self.get(group, keyword) or [], dtype=float)
        if values.shape != (count,) or not np.isfinite(values).all():
            raise ValueError(f"it lacks a usable {keyword}")
        return values

    @property
    def position(self) -> np.ndarray:
        """Of the first pixel, in DICOM's axes."""
        return self._numbers("PlanePositionSequence", "ImagePositionPatient", 3)

    @property
    def orientation(self) -> np.ndarray:
        return self._numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)

    @property
    def pixel_spacing(self) -> np.ndarray:
        """Between rows, and between columns."""
        return self._numbers("PixelMeasuresSequence", "PixelSpacing", 2)

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.orientation.reshape(2, 3))
        return normal / np.linalg.norm(normal)

    def stack(self, step: np.ndarray, count: int) -> Grid:
        """The grid (columns, rows, frames) of this frame and those that follow it, each a ``step`` further."""
        in_plane = self.orientation.reshape(2, 3).T * self.pixel_spacing[::-1]
        affine = RAS_TO_LPS @ nib.affines.from_matvec(np.c_[in_plane, step], self.position)
        return Grid((int(self.instance.Columns), int(self.instance.Rows), count), affine)


def dataset_of(**attributes: Any) -> Dataset:
    """From attributes by their keywords. None leaves one out."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def frames_of(instance: Dataset) -> list[Frame]:
    groups = instance.get("PerFrameFunctionalGroupsSequence")
    return [Frame(instance, number + 1) for number in range(len(groups))] if groups else [Frame(instance, None)]


def series_stack(instances: Sequence[Dataset]) -> tuple[list[Frame], Grid]:
    """One frame for each of a series' positions, in order, and their grid.

    Raises:
        ValueError: if they do not form one.
    """
    frames = [frame for instance in instances for frame in frames_of(instance)]
    positions = np.array([frame.position for frame in frames])
    depths = positions @ frames[0].normal
    order = np.argsort(depths, kind="stable")
    order = order[np.r_[True, np.diff(depths[order]) > 0.01]]
    if len(order) < 2:
        raise ValueError("it has one slice")
    step = (positions[order[-1]] - positions[order[0]]) / (len(order) - 1)
    even = positions[order[0]] + np.outer(range(len(order)), step)
    if np.abs(positions[order] - even).max() > np.linalg.norm(step) / 4:
        raise ValueError("its slices are unevenly spaced")
    return [frames[index] for index in order], frames[order[0]].stack(step, len(order))
