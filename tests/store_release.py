"""Write what this release's users would keep, from phantoms and tiny models, into ``tests/stored/<version>``.

    python -m tests.store_release NEW_FOLDER

The work is done in that folder, whose path the files record.
"""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import nibabel as nib

from custom_components import __version__
from custom_components.cases import write_phantoms
from custom_components.runtime import PRECISION_VARIABLE
from custom_components.sites import Site
from custom_components.sites.reviews import Reviews, subject
from tests.support import ROOT, TINY_SFADA, TINY_UNET, chosen, run, save, voxels


def write_files(kept):
    write_phantoms(Path("scans"), 3, seed=10, spacing=4)
    run("source_unet", "train", dataset_dir="scans", output_dir="source", max_epochs=60, **TINY_UNET)
    run("sfada_net", "train", dataset_dir="scans", output_dir="slices", max_epochs=2, **TINY_SFADA)
    shutil.copytree("source/bundle", "trained")
    run("site_adaptation", "workflow", dataset_dir="scans", output_dir="chain", volume_bundle="trained", budget=6)
    run("source_unet", dataset_dir="scans", output_dir="masks", source_bundle="chain/vista/bundle")

    chain, masks = Path("chain"), Site(Path("chain/vista"))
    Reviews(chain).add("phantom-010", "rejected", "Too much oedema.", subject("phantom-010", masks))
    slices = chosen(chain / "selection")
    for case in ("phantom-011", "phantom-012"):
        draft = chain / f"selection/drafts/{case}.nii.gz"
        values = voxels(draft).copy()
        values[18:22, 20:24, [index for name, index in slices if name == case]] = 1
        save(chain / "annotations" / draft.name, values, nib.load(draft).affine)
    for name in ("chain", "trained"):
        shutil.copytree(name, kept / name)
    shutil.copytree("chain/vista/bundle", kept / "adapted")
    for name in ("masks/masks/phantom-010.nii.gz", "chain/selection/selection.csv", "chain/selection/selection.json"):
        shutil.copy(name, kept)

    inputs = {"selection": "chain/selection", "annotations_dir": "chain/annotations", "max_iterations": 2}
    run("sfada_net", "adapt", dataset_dir="scans", output_dir="adapted", source_bundle="slices/bundle", **inputs)
    shutil.copytree("adapted/bundle", kept / "adapted_slices")


if __name__ == "__main__":
    os.environ[PRECISION_VARIABLE] = "float32"
    (kept := ROOT / "tests/stored" / __version__).mkdir()
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]):
        write_files(kept)
