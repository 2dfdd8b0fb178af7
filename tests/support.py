"""What many tests need: small networks, files of phantoms, and MONAI's runner."""

import csv
import functools
import itertools
import warnings
from pathlib import Path
from statistics import fmean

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
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def chosen(folder):
    return [(row["case"], int(row["slice"])) for row in table(folder / "selection.csv")]


def mean_dice(folder):
    return fmean(float(row["dice"]) for row in table(folder / "metrics.csv"))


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


def changed(transform=lambda voxels: voxels, affine=None, kind=nib.Nifti1Image):
    return lambda image: kind(transform(np.asarray(image.dataobj)), image.affine if affine is None else affine)


def in_metres(image):
    image = nib.Nifti1Image(image.dataobj, np.diag([1e-3, 1e-3, 1e-3, 1]) @ image.affine)
    image.header.set_xyzt_units("meter")
    return image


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
    "network_def": {
        "_target_": "monai.networks.nets.UNet",
        **{"spatial_dims": 3, "in_channels": 4, "out_channels": 3, "channels": [8, 16], "strides": [2]},
        **{"num_res_units": 2, "norm": "batch", "act": "relu"},
    },
    "spacing": [6, 6, 6],
    "size": [28, 32, 28],
    "learning_rate": 0.03,
    "amp": False,
}
TINY_SFADA = {"network_def#width": 2, "spacing": [6, 6, None], "size": [32, 32, 1], "slices_per_case": 2}


def assert_same_results(first, second):
    """Masks, drafts, weights, stream states and tables, apart from the times."""
    names = [
        sorted(
            name
            for name in (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
            if not any(part.startswith((".", "tensorboard")) for part in name.parts)
        )
        for folder in (first, second)
    ]
    assert names[0] == names[1]
    for name in names[0]:
        one, other = first / name, second / name
        if name.suffix == ".gz":
            assert one.read_bytes() == other.read_bytes(), name
        elif name.suffix == ".csv":
            assert [row | {"seconds": 0} for row in table(one)] == [row | {"seconds": 0} for row in table(other)], name
        elif name.suffix == ".pt":
            assert _plain(torch.load(one, weights_only=True)) == _plain(torch.load(other, weights_only=True)), name


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, torch.Tensor) else value


def interrupt_after(monkeypatch, owner, method, calls):
    """Make call number ``calls`` + 1 of a method act as Ctrl-C, once."""
    original, count = getattr(owner, method), itertools.count()

    @functools.wraps(original)
    def interrupting(*args, **kwargs):
        if next(count) == calls:
            raise KeyboardInterrupt
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, method, interrupting)
