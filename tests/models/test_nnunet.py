"""Reading and writing results folders."""

import copy
import fractions
import json

import nibabel as nib
import pytest
import torch

from custom_components.cases import find_cases, read_scan
from custom_components.errors import InputError
from custom_components.models import load_model
from custom_components.models.plans import Plan
from custom_components.networks.features import forward_with_features
from custom_components.transforms import segment
from tests.models.results import PLANS, write_results
from tests.support import BUNDLES, phantom, write_case


def arguments(base):
    return base["architecture"]["arch_kwargs"]


FAULTS = {
    "cascade": lambda base, **_: base.update(previous_stage="3d_lowres"),
    "2-D": lambda base, **_: base.update(patch_size=[24, 24]),
    "network my.Net is not supported": lambda base, **_: base["architecture"].update(network_class_name="my.Net"),
    "activation fractions.Fraction": lambda base, **_: arguments(base).update(nonlin="fractions.Fraction"),
    "argument nonlin_first": lambda base, **_: arguments(base).update(nonlin_first=True),
    "1 to 32 blocks": lambda base, **_: arguments(base).update(n_conv_per_stage=10**9),
    "another network.*trainer nnUNetTrainer": lambda base, **_: arguments(base).update(features_per_stage=[8, 10**6]),
    "need multiples": lambda base, **_: base.update(patch_size=[21, 24, 24]),
    "patch_size": lambda base, **_: base.update(patch_size=[4096] * 3),
    "normalisation CTNormalization": lambda base, **_: base.update(normalization_schemes=["CTNormalization"] * 4),
    "resampling no_resampling_hack": lambda base, **_: base.update(resampling_fn_data="no_resampling_hack"),
    "'spacing' is missing": lambda base, **_: base.pop("spacing"),
    "does not define the configuration": lambda base, **_: base.update(inherits_from="3d_fullres"),
    "dataset.json.*list of inputs": lambda dataset, **_: dataset["channel_names"].update({"0": "CT"}),
    "dataset.json.*list of outputs": lambda dataset, **_: dataset["labels"].update(haemorrhage=4),
    "orientation is 'axial'": lambda dataset, **_: dataset.update(orientation="axial"),
    "more than plain weights": lambda checkpoint, **_: checkpoint.update(logging=fractions.Fraction(1, 2)),
    "not a checkpoint of nnU-Net": lambda checkpoint, **_: checkpoint.pop("init_args"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_what_is_unsupported_is_refused_by_name(tmp_path, message):
    with pytest.raises(InputError, match=message):
        load_model(write_results(tmp_path, edit=FAULTS[message]))


@pytest.mark.parametrize(("planned", "eps"), [("BatchNorm3d", 1e-3), ("InstanceNorm3d", 1e-5)])
def test_batch_norm_has_the_plans_arguments_unless_the_trainer_put_it_there(planned, eps):
    plans = copy.deepcopy(PLANS)
    arguments(plans["configurations"]["base"]).update(norm_op=f"torch.nn.{planned}", norm_op_kwargs={"eps": 1e-3})
    network = Plan(plans, "3d_fullres").network(4, 3, batch_norm=True)
    assert {layer.eps for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm3d)} == {eps}


def test_selection_gets_the_bottleneck_and_the_heads_input():
    network = Plan(PLANS, "3d_fullres").network(4, 3)
    _, features = forward_with_features(network, torch.randn(1, 4, 8, 8, 8))
    assert (features.deepest.shape, features.finest.shape) == ((1, 8, 4, 4, 4), (1, 1, 8, 8, 8))


def test_a_wrong_folder_gets_a_hint(tmp_path):
    write_results(tmp_path / "Dataset001/trainer", folds=())
    with pytest.raises(InputError, match=r"did you mean .*trainer"):
        load_model(tmp_path / "Dataset001")
    with pytest.raises(InputError, match="has no weights"):
        load_model(tmp_path / "Dataset001/trainer")


def test_folds_are_chosen_as_nnunet_does_or_by_path(tmp_path):
    root = write_results(tmp_path, folds=(0, 1, "all"))
    (root / "fold_2").mkdir()
    for place, folds in {"": ["0", "1"], "fold_all": ["all"], "fold_1/checkpoint_final.pth": ["1"]}.items():
        assert load_model(root / place).describe()["folds"] == [f"fold_{fold}" for fold in folds]


def test_it_is_saved_as_it_was_read_but_for_its_cases(tmp_path):
    model = load_model(write_results(tmp_path / "source", folds=(0, 1)))
    weights = {name: value + int(name.split(".")[1]) for name, value in model.network.state_dict().items()}
    model.sure = 0.7
    model.save(tmp_path / "saved", BUNDLES / "vista_tta", "A step.", weights)
    saved = load_model(tmp_path / "saved")
    torch.testing.assert_close(saved.network.state_dict(), weights)
    assert (saved.sure, saved.describe()["plans"]) == (0.7, model.describe()["plans"])
    stored = torch.load(tmp_path / "saved/fold_1/checkpoint_final.pth", weights_only=True)["network_weights"]
    name = "encoder.stages.0.0.convs.0.{}.weight"
    assert torch.equal(stored["decoder." + name.format("all_modules.0")], weights["network.1." + name.format("conv")])
    assert "Smith" not in (tmp_path / "saved/dataset.json").read_text()


@pytest.mark.parametrize("declared", [False, True])
def test_files_are_turned_only_to_a_declared_orientation(tmp_path, declared):
    root = write_results(tmp_path / "model")
    if declared:
        dataset = json.loads((root / "dataset.json").read_text())
        (root / "dataset.json").write_text(json.dumps(dataset | {"orientation": "RAS"}))
    model, found = load_model(root), {}
    for codes in ("RAS", "PIL"):
        turn = nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("RAS", codes)))
        scan = read_scan(
            find_cases(write_case(tmp_path / codes, edit=lambda one, turn=turn: one.as_reoriented(turn)))[0]
        )
        image, placement = model.grid(scan)
        found[codes] = scan.uncrop(segment(model.inferer()(image[None], model.network)[0], scan, placement).numpy())
        assert ((found[codes] > 0) != (phantom()[1] > 0)).sum() < 0.6 * (phantom()[1] > 0).sum()
    assert (found["RAS"] == found["PIL"]).all() == declared
    assert any("PIL" in note for note in placement.notes) != declared
