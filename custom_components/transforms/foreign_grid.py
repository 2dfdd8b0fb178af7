"""The grid of a model that brings its own MONAI preprocessing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.networks.layers import AffineTransform

from custom_components.cases import Scan
from custom_components.errors import InputError


@dataclass(frozen=True)
class ForeignPlacement:
    """``to_network`` takes indices in the scan's box to indices of the preprocessed image."""

    scan_shape: tuple[int, ...]
    to_network: np.ndarray

    @property
    def scan_voxels(self) -> float:
        """How many of the scan's voxels one of this grid's covers."""
        return 1 / abs(float(np.linalg.det(self.to_network)))

    def back(self, maps: torch.Tensor) -> torch.Tensor:
        """Maps (..., X, Y, Z) on the network's grid, interpolated onto the scan's box; zero where it did not look."""
        flat = maps.reshape(1, -1, *maps.shape[-3:])
        sample = AffineTransform(self.scan_shape, normalized=False, reverse_indexing=True, align_corners=False)
        return sample(flat, torch.from_numpy(self.to_network).to(maps)).reshape(*maps.shape[:-3], *self.scan_shape)


class ForeignGrid:
    """Gives a bundle's transforms the scan as its loader would have: whole, and in the file's own axes.

    The way back follows the affine that they leave, so no transform is inverted.

    Args:
        preprocessing: the bundle's dictionary transforms after loading, on the key ``image``.
        order: for each of its input channels, the index in ``SEQUENCES``.
    """

    def __init__(self, preprocessing: Callable[[Any], Any], order: list[int]) -> None:
        self.preprocessing, self.order = preprocessing, order

    def __call__(self, scan: Scan) -> tuple[torch.Tensor, ForeignPlacement]:
        geometry = scan.geometry
        whole = np.stack([geometry.to_file(scan.uncrop(scan.image[index].numpy())) for index in self.order])
        loaded = MetaTensor(torch.from_numpy(whole), affine=torch.from_numpy(geometry.file_affine))
        result = self.preprocessing({"image": loaded})
        image = result.get("image") if isinstance(result, dict) else None
        if not isinstance(image, MetaTensor) or image.ndim != 4 or len(image) != len(self.order):
            raise InputError("the source bundle's preprocessing must leave one four-channel MetaTensor under 'image'")
        box = geometry.affine @ nib.affines.from_matvec(np.eye(3), [side.start for side in scan.box])
        standard = image.as_tensor().float()[np.argsort(self.order).tolist()]
        return standard, ForeignPlacement(tuple(scan.image.shape[1:]), np.linalg.inv(image.affine.numpy()) @ box)
