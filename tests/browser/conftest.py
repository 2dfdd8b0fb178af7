import contextlib

import nibabel as nib
import numpy as np
import pytest
from nibabel import orientations
from playwright.sync_api import expect

from tests.browser.driving import Server, chromium
from tests.browser.marked import CASES, MARKUP, marker_mm
from tests.support import NAMES_2023, TINY_UNET, phantom, run, write_case

expect.set_options(timeout=120_000)


def write_marked(folder, name, seed):
    """A phantom on the case's grid, with one bright voxel in its T1."""
    axes, steps = CASES[name]
    image, _, affine = phantom(seed, 2)
    for sequence, volume in zip(NAMES_2023, image, strict=True):
        coarse = nib.Nifti1Image(volume.copy(), affine).slicer[tuple(slice(None, None, step) for step in steps)]
        turned = coarse.as_reoriented(
            orientations.ornt_transform(orientations.axcodes2ornt("RAS"), orientations.axcodes2ornt(axes))
        )
        voxels = np.asanyarray(turned.dataobj).copy()
        if sequence == "t1n":
            voxels[*np.rint(nib.affines.apply_affine(np.linalg.inv(turned.affine), marker_mm)).astype(int)] = 1500
        (folder / name).mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(voxels, turned.affine), folder / name / f"{name}-{sequence}.nii.gz")


@pytest.fixture(scope="session")
def site(tmp_path_factory, phantoms):
    """A chain that waits for annotations, with a tiny model. Its scans are in ``scans`` beside it."""
    root = tmp_path_factory.mktemp("browser")
    run("source_unet", "train", dataset_dir=phantoms, output_dir=root / "trained", max_epochs=60, **TINY_UNET)
    for seed, name in enumerate(CASES):
        write_marked(root / "scans", name, 10 + seed)
    write_case(root / "scans", f"{MARKUP}-{{}}.nii.gz", scheme=None, seed=20)
    settings = {"volume_bundle": root / "trained" / "bundle", "max_iterations": 6}
    run("site_adaptation", "workflow", dataset_dir=root / "scans", output_dir=root / "site", **settings)
    return root / "site"


@pytest.fixture(scope="session")
def server(site):
    with contextlib.closing(Server(site)) as server:
        yield server


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tabs(browser, server):
    """Opens tabs of one browser. None may throw, or ask for anything but the server."""
    context, errors = browser.new_context(viewport={"width": 1366, "height": 768}), []
    context.set_default_timeout(120_000)
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda one: one.url.startswith(f"http://127.0.0.1:{server.port}/") or errors.append(one.url))

    def open_tab():
        page = context.new_page()
        page.goto(server.url)
        return page

    yield open_tab
    context.close()
    assert not errors


@pytest.fixture
def page(tabs):
    return tabs()
