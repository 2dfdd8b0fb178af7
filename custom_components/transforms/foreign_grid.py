"""The grid of a model that brings its own MONAI preprocessing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai import transforms
from monai.data import MetaTensor
from monai.networks.layers import AffineTransform

from custom_components.cases import Scan
from custom_components.errors import CaseRefusedError, InputError
from custom_components.networks.outputs import level_logits, winning_regions
from custom_components.transforms.grid import Placed
from custom_components.transforms.way_back import find_mapping

#: The share of the brain that a crop may cut off. A tumour there would be missed.
_MOST_UNSEEN = 0.01
#: MONAI's transforms from here move no voxel, however much they change the values.
_INTENSITY_MODULE = transforms.NormalizeIntensityd.__module__


@dataclass(frozen=True)
class ForeignPlacement(Placed):
    """``to_network`` takes indices in the scan's box to indices of the preprocessed image."""

    scan_shape: tuple[int, ...]
    to_network: np.ndarray
    has_classes: bool = False

    @property
    def scan_voxels(self) -> float:
        return 1 / abs(float(np.linalg.det(self.to_network)))

    def back(self, maps: torch.Tensor) -> torch.Tensor:
        """It is zero where the network did not look."""
        flat = maps.reshape(1, -1, *maps.shape[-3:])
        sample = AffineTransform(self.scan_shape, normalized=False, reverse_indexing=True, align_corners=False)
        return sample(flat, torch.from_numpy(self.to_network).to(maps)).reshape(*maps.shape[:-3], *self.scan_shape)

    def probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        if not self.has_classes:
            return super().probabilities(logits)
        levels = self.back(level_logits(logits).exp()).clamp(min=1e-12)
        levels[:, 0].clamp_(min=1e-6)
        return winning_regions(levels.log())


class ForeignGrid:
    """Gives a bundle's transforms the scan as its loader would have: whole, and in the file's own axes.

    No transform is inverted. For each scan, ``find_mapping`` checks where each of them has put the voxels.

    Args:
        preprocessing: the bundle's dictionary transforms after loading, on the key ``image``.
        order: for each of its input channels, the index in ``SEQUENCES``.
        has_classes: the likeliest class wins; otherwise each region is thresholded.
    """

    def __init__(self, preprocessing: Any, order: list[int], has_classes: bool = False) -> None:
        self.steps = transforms.Compose(preprocessing).flatten().transforms
        self.order, self.has_classes = order, has_classes

    def __call__(self, scan: Scan) -> tuple[torch.Tensor, ForeignPlacement]:
        geometry = scan.geometry
        whole = np.stack([geometry.to_file(scan.uncrop(scan.image[index].numpy())) for index in self.order])
        data: Any = {"image": MetaTensor(torch.from_numpy(whole), affine=torch.from_numpy(geometry.file_affine))}
        box = geometry.affine @ nib.affines.from_matvec(np.eye(3), [side.start for side in scan.box])
        to_network = np.linalg.inv(geometry.file_affine) @ box
        for step in self.steps:
            data, mapping = self._apply(step, data)
            to_network = mapping @ to_network

        image = torch.from_numpy(_voxels(data["image"]))[np.argsort(self.order).tolist()]
        places = nib.affines.apply_affine(to_network, 2 * np.argwhere(scan.brain.numpy()[::2, ::2, ::2]))
        if (unseen := ((places < -1) | (places > image.shape[1:])).any(axis=1).mean()) > _MOST_UNSEEN:
            raise CaseRefusedError(
                f"the source bundle's preprocessing cuts off {unseen:.0%} of the brain, where a tumour would be "
                "missed; remove its crop, and give it a SlidingWindowInferer of that size"
            )
        return image, ForeignPlacement(tuple(scan.image.shape[1:]), to_network, self.has_classes)

    def _apply(self, step: Callable[[Any], Any], data: Any) -> tuple[Any, np.ndarray]:
        """The result, and the matrix that takes the indices before to those after."""
        name, is_intensity = type(step).__name__, type(step).__module__ == _INTENSITY_MODULE
        before, affine = None if is_intensity else _voxels(data["image"]).copy(), _affine(data["image"])
        data = transforms.apply_transform(step, data, lazy=False)
        image = data.get("image") if isinstance(data, dict) else None
        if not isinstance(image, torch.Tensor | np.ndarray) or image.ndim != 4 or len(image) != len(self.order):
            raise InputError(f"{name} in the source bundle's preprocessing must leave four channels under 'image'")
        if before is None:
            return data, np.eye(4)
        claimed = np.eye(4) if affine is None or (new := _affine(image)) is None else np.linalg.inv(new) @ affine
        try:
            return data, find_mapping(before, _voxels(image), claimed)
        except CaseRefusedError as error:
            raise CaseRefusedError(
                f"{name} in the source bundle's preprocessing cannot be inverted, so a mask could not be put back on "
                f"the scan: {error}"
            ) from None


def _voxels(image: Any) -> np.ndarray:
    return np.ascontiguousarray(image.float().numpy(force=True) if torch.is_tensor(image) else image, np.float32)


def _affine(image: Any) -> np.ndarray | None:
    return image.affine.numpy().copy() if isinstance(image, MetaTensor) else None
