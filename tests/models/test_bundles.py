"""Reading and writing bundles, ours and others'."""

import json

import pytest
import torch

from custom_components.errors import InputError
from custom_components.files import write_json, write_tensors
from custom_components.models import load_model
from custom_components.regions import REGIONS, SEQUENCES
from tests.support import BUNDLES


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (None, "is damaged"),
        ({"format_version": "1"}, "is damaged"),
        ({"format_version": 99}, "later release"),
        ({"spatial_dims": 3}, "lacks size, spacing"),
    ],
)
def test_faulty_metadata_is_named(tmp_path, declared, message):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/metadata.json").write_text(json.dumps({"segmentation_model": declared}))
    with pytest.raises(InputError, match=f"metadata.json.*{message}"):
        load_model(tmp_path)


def test_another_bundle_is_saved_despite_a_folder_of_licences(tmp_path):
    root, inputs, outputs = tmp_path / "source", dict(enumerate(SEQUENCES)), dict(enumerate(REGIONS))
    formats = {"inputs": {"image": {"channel_def": inputs}}, "outputs": {"pred": {"channel_def": outputs}}}
    config = {
        "network_def": "$torch.nn.Conv3d(4, 3, 1)",
        "preprocessing": "$[]",
        "inferer": "$monai.inferers.SimpleInferer()",
    }
    write_json(root / "configs/metadata.json", {"network_data_format": formats})
    write_json(root / "configs/inference.json", config)
    write_tensors(root / "models/model.pt", torch.nn.Conv3d(4, 3, 1).state_dict())
    (root / "LICENSES").mkdir()
    model = load_model(root)
    model.save(tmp_path / "saved", BUNDLES / "vista_tta", "A step.")
    torch.testing.assert_close(load_model(tmp_path / "saved").network.state_dict(), model.network.state_dict())
