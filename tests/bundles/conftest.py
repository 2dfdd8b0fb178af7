import shutil

import pytest

from tests.support import BUNDLES, TINY_SFADA, TINY_UNET, run


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, phantoms):
    """The output folder of a short training of a tiny U-Net on a coarse grid."""
    folder = tmp_path_factory.mktemp("trained")
    run("source_unet", "train", dataset_dir=phantoms, output_dir=folder, max_epochs=60, **TINY_UNET)
    return folder


@pytest.fixture(scope="session")
def slice_model(tmp_path_factory, phantoms):
    """The bundle of a tiny SFADA-Net that has hardly been trained."""
    folder = tmp_path_factory.mktemp("slices")
    run("sfada_net", "train", dataset_dir=phantoms, output_dir=folder, max_epochs=2, **TINY_SFADA)
    return folder / "bundle"


@pytest.fixture
def quick(trained, phantoms):
    """Overrides for a run of well under a second."""
    return {"source_bundle": trained / "bundle", "dataset_dir": phantoms, "output_dir": "out"}


@pytest.fixture
def bundle_copy(tmp_path):
    return shutil.copytree(BUNDLES / "vista_tta", tmp_path / "my bundle")
