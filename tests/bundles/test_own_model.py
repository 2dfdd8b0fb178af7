"""Models from elsewhere. The stand-in has the shape of the model zoo's BraTS bundle."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.networks.nets import SegResNet

from custom_components.bundling import load_model
from custom_components.bundling.pack import pack
from custom_components.cases import make_phantom
from custom_components.imaging.resampling import z_score
from custom_components.models.sources import PAPER_GRID, PAPER_NETWORK
from custom_components.networks import WrappedNetwork
from custom_components.regions import region_probabilities
from custom_components.training import RegionLoss
from tests.support import BUNDLES, config_files, masks, phantom, run, weights, write_case

NETWORK = {"blocks_down": [1, 1], "blocks_up": [1], "init_filters": 8, "in_channels": 4, "out_channels": 3}
INPUTS, OUTPUTS = ["T1c", "T1", "T2", "FLAIR"], ["Tumor core", "Whole tumor", "Enhancing tumor"]
LOAD = {"_target_": "LoadImaged", "keys": "image"}
NORMALISE = {"_target_": "NormalizeIntensityd", "keys": "image", "nonzero": True, "channel_wise": True}


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def describe(root, inputs=INPUTS, outputs=OUTPUTS, transforms=(), **changes):
    config = {
        "bundle_root": ".",
        "device": "$torch.device('cuda:0')",
        "network_def": {"_target_": "SegResNet", **NETWORK},
        "preprocessing": {"_target_": "Compose", "transforms": [LOAD, *transforms, NORMALISE]},
        "inferer": {"_target_": "SlidingWindowInferer", "roi_size": [40, 32, 40], "sw_batch_size": 1, "overlap": 0.25},
        "postprocessing": {"_target_": "Activationsd", "keys": "pred", "sigmoid": True},
    }
    write_json(root / "configs/inference.json", {key: value for key, value in (config | changes).items() if value})
    sides = {"inputs": ("image", inputs), "outputs": ("pred", outputs)}
    formats = {side: {key: {"channel_def": dict(enumerate(names))}} for side, (key, names) in sides.items() if names}
    write_json(root / "configs/metadata.json", {"network_data_format": formats})
    write_json(root / "configs/datalist.json", {"testing": ["a patient"]})
    return root


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    torch.manual_seed(0)
    network, root = SegResNet(**NETWORK), describe(tmp_path_factory.mktemp("zoo"))
    network.conv_final[-1].conv.bias.data.fill_(-3)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    examples = [make_phantom(seed, spacing=4) for seed in range(1, 5)]
    for step in range(80):
        image, levels = examples[step % 4]
        optimizer.zero_grad()
        logits = network(z_score(image)[None, [1, 0, 2, 3], :, 8:40])
        RegionLoss()(logits[:, [2, 0, 1]], levels[None, None, :, 8:40]).backward()
        optimizer.step()
    (root / "models").mkdir()
    torch.save(network.state_dict(), root / "models/model.pt")
    return root


@pytest.fixture
def zoo(stand_in, tmp_path):
    write_case(tmp_path / "data", edit=lambda image: image.as_reoriented([[0, -1], [1, -1], [2, 1]]))
    return shutil.copytree(stand_in, tmp_path / "zoo")


def errors(folder):
    """Wrong voxels of the whole tumour, as a share of its size."""
    mask = np.asarray(nib.as_closest_canonical(nib.load(folder / "masks/case.nii.gz")).dataobj)
    return ((mask > 0) != (phantom()[1] > 0)).sum() / (phantom()[1] > 0).sum()


SETTINGS = {"source_bundle": "zoo", "dataset_dir": "data", "output_dir": "out", "output_scheme": "decathlon"}


def test_unadapted_masks_are_those_of_the_bundles_own_pipeline(zoo, tmp_path):
    run("vista_tta", **SETTINGS, method="none")
    parser = ConfigParser(json.loads((zoo / "configs/inference.json").read_text()))
    network, preprocessing, inferer = map(parser.get_parsed_content, ("network_def", "preprocessing", "inferer"))
    network.load_state_dict(weights(zoo))
    image = preprocessing({"image": [f"data/case-{name}.nii.gz" for name in ("t1c", "t1n", "t2w", "t2f")]})["image"]
    with torch.no_grad():
        core, whole, enhancing = (inferer(image[None], network.eval())[0] > 0).numpy()
    expected = np.select([enhancing, core, whole], [3, 2, 1]) * (image[0] != 0).numpy()
    assert (masks(tmp_path / "out")["case.nii.gz"] != expected).sum() <= 1
    assert errors(tmp_path / "out") < 0.4


def test_spatial_preprocessing_is_undone(zoo, tmp_path):
    spatial = [
        {"_target_": "Orientationd", "keys": "image", "axcodes": "SRA"},
        {"_target_": "CropForegroundd", "keys": "image", "source_key": "image", "margin": 2},
        {"_target_": "Spacingd", "keys": "image", "pixdim": [3.6, 4, 4], "mode": "nearest"},
    ]
    describe(zoo, transforms=spatial)
    run("source_unet", **SETTINGS)
    assert errors(tmp_path / "out") < 0.5


@pytest.mark.parametrize("method", ["vista", "vista_paper"])
def test_it_adapts_and_stays_a_bundle_of_its_own_kind(zoo, tmp_path, method):
    run("vista_tta", **SETTINGS, method=method, steps=1)
    assert errors(tmp_path / "out") < 0.4
    adapted = weights(tmp_path / "out/bundle")
    SegResNet(**NETWORK).load_state_dict(adapted)
    assert any(not torch.equal(value, adapted[name]) for name, value in weights(zoo).items())
    assert not (tmp_path / "out/bundle/configs/datalist.json").exists()
    run("vista_tta", **SETTINGS | {"source_bundle": "out/bundle", "output_dir": "next"}, method=method, steps=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": None}, "does not say what the network's inputs are"),
        ({"inputs": ["MR", "MR", "MR", "MR"]}, "channel_def.*list of inputs"),
        ({"outputs": ["tumour", "oedema", "enhancing"]}, "channel_def.*list of outputs"),
        ({"inferer": None}, "has no inferer"),
        ({"network_def": {"_target_": "scripts.Absent"}}, "network_def .* cannot be built"),
        ({"postprocessing": {"_target_": "Activationsd", "softmax": True}}, "applies a softmax"),
    ],
)
def test_what_is_unsaid_is_asked_for(zoo, changes, message):
    describe(zoo, **changes)
    with pytest.raises(SystemExit, match=message):
        run("vista_tta", **SETTINGS)


def test_its_local_paths_are_not_passed_on(zoo, tmp_path):
    private = ["/ward/scans", "../Smith/list.json", "Smith.nii.gz", "$glob.glob('/ward/*')", "$@a + '/Smith/t1.nii'"]
    public = [".nii.gz", "$@bundle_root + '/models/model.pt'", "models/model.pt", "$@a + '/*.nii.gz'", "$1 / 2"]
    describe(zoo, private=private, public=public, a=".")
    run("vista_tta", **SETTINGS, method="none")
    pack("shared", "out/bundle", "theirs")
    for bundle in ("out/bundle", "shared/theirs"):
        config = json.loads((tmp_path / bundle / "configs/inference.json").read_text())
        assert config["private"] == [".", ".", ".", "$glob.glob('.')", "$@a + '.'"]
        assert config["public"] == public


def test_classes_become_regions():
    names = ["background", "necrotic core", "edema", "GD-enhancing tumor"]
    image = torch.randn(1, 4, 3, 3, 3)
    regions = WrappedNetwork(torch.nn.Identity(), ["t1", "t1ce", "t2", "flair"], names)(image).sigmoid()
    torch.testing.assert_close(regions, region_probabilities(image[:, [0, 2, 1, 3]].softmax(dim=1)))


def test_a_checkpoint_of_the_papers_network_loads(tmp_path):
    paper = ConfigParser.load_config_files(config_files("source_unet", "train", "paper"))
    assert (paper["network_def"], paper["size"]) == (PAPER_NETWORK, PAPER_GRID["size"])
    state = ConfigParser(paper).get_parsed_content("network_def").state_dict()
    torch.save({"model_state_dict": {f"module.{name}": value for name, value in state.items()}}, tmp_path / "best.pth")
    model = load_model(tmp_path / "best.pth", bundle_root=BUNDLES / "vista_tta")
    torch.testing.assert_close(model.network.state_dict(), state)
    assert (model.grid.size, model.grid.spacing) == ([160, 192, 160], None)
