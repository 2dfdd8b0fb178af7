"""What many tests need: small networks, files of phantoms, and MONAI's runner."""

import csv
import functools
import itertools
import warnings
from pathlib import Path

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch
from monai.networks.nets import UNet

from custom_components.cases import make_phantom
from custom_components.cases.schemes import encode

ROOT = Path(__file__).parents[1]
BUNDLES = ROOT / "bundles"
NAMES_2023 = ("t1n", "t1c", "t2w", "t2f")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def config_files(bundle, *configs):
    root = bundle if isinstance(bundle, Path) else BUNDLES / bundle
    return [str(root / "configs" / f"{name}.yaml") for name in configs or ["inference"]]


def run(bundle, *configs, **overrides):
    """MONAI's runner in this process. Paths are passed as text, as on a command line."""
    overrides = {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "parsing config_file")
        monai.bundle.run(config_file=config_files(bundle, *configs), **{"device": "cpu"} | overrides)


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def voxels(path):
    return np.asanyarray(nib.load(path).dataobj)


def masks(output_dir):
    return {path.name: voxels(path) for path in sorted((output_dir / "masks").iterdir())}


def weights(bundle):
    return torch.load(bundle / "models" / "model.pt", weights_only=True)


@functools.cache
def phantom(seed=0, spacing=4):
    """Four int16 volumes, the levels, and the affine."""
    image, levels = make_phantom(seed, spacing)
    affine = np.diag([spacing, spacing, spacing, 1.0])
    affine[:3, 3] = (-80, -90, -70)
    return image.round().short().numpy(), levels.numpy(), affine


def save(path, array, affine, edit=None):
    """Write a NIfTI file, after ``edit`` has had its turn with the image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(array, affine)
    nib.save((edit(image) if edit else None) or image, path)
    return path


def write_case(folder, pattern="case-{}.nii.gz", names=NAMES_2023, scheme="brats2023", edit=None, seed=0, label="seg"):
    image, levels, affine = phantom(seed)
    for name, volume in zip(names, image, strict=True):
        if name:
            save(folder / pattern.format(name), volume, affine, edit)
    if scheme:
        save(folder / pattern.format(label), encode(levels, scheme), affine, edit)
    return folder


def small_unet(norm="batch", seed=0):
    """Random weights, scaled so that its outputs are sure of some voxels and unsure of others."""
    torch.manual_seed(seed)
    network = UNet(3, 4, 3, (4, 6, 8), (2, 2), num_res_units=1, norm=norm, act="relu").eval()
    with torch.no_grad():
        last = [layer for layer in network.modules() if isinstance(layer, torch.nn.Conv3d)][-1]
        last.weight *= 25
    return network


def small_images(count, shape=(20, 24, 16), dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    return [(1 + index / 4) * torch.randn(1, 4, *shape, generator=generator, dtype=dtype) for index in range(count)]


TINY_UNET = {
    "network_def#channels": [8, 16],
    "network_def#strides": [2],
    "spacing": [6, 6, 6],
    "size": [28, 32, 28],
    "learning_rate": 0.03,
    "amp": False,
}


def interrupt_after(monkeypatch, owner, method, calls):
    """Make call number ``calls`` + 1 of a method act as Ctrl-C, once."""
    original, count = getattr(owner, method), itertools.count()

    @functools.wraps(original)
    def interrupting(*args, **kwargs):
        if next(count) == calls:
            raise KeyboardInterrupt
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, method, interrupting)
