import json
import shutil

import pytest
import torch
from ignite.engine import Events
from monai.bundle import ConfigParser
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from custom_components.bundling import load_model
from custom_components.runtime import PRECISION_VARIABLE
from custom_components.training import SourceTrainer
from tests.support import BUNDLES, TINY_UNET, config_files, interrupt_after, masks, needs_cuda, run, table, weights


def test_training_learns_and_keeps_the_best_epoch(trained):
    rows = table(trained / "curves.csv")
    best = max((row for row in reversed(rows) if row["val_dice"]), key=lambda row: float(row["val_dice"]))
    assert float(rows[-1]["loss"]) < 0.7 * float(rows[0]["loss"])
    assert float(best["val_dice"]) > 0.4
    assert f"epoch {best['epoch']} was kept" in (trained / "bundle/docs/README.md").read_text()
    assert (trained / "report.html").read_text().count("<polyline") == 3
    logged = EventAccumulator(str(trained / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx([float(row["loss"]) for row in rows], abs=1e-4)


def test_a_trained_bundle_runs_alone_and_as_a_source(trained, phantoms, tmp_path):
    moved = shutil.copytree(trained / "bundle", tmp_path / "elsewhere")
    run(moved, dataset_dir=phantoms, output_dir="own")
    run("vista_tta", dataset_dir=phantoms, source_bundle=moved, method="none", output_dir="chained")
    torch.testing.assert_close(masks(tmp_path / "own"), masks(tmp_path / "chained"))
    assert all(mask.any() for mask in masks(tmp_path / "own").values())


def test_a_trained_bundle_holds_no_path_or_case_name(trained, phantoms):
    content = b"".join(path.read_bytes() for path in (trained / "bundle").rglob("*") if path.is_file())
    assert b"phantom-0" not in content
    assert str(phantoms.parent).encode() not in content


def test_an_interrupted_training_ends_like_an_unbroken_one(phantoms, tmp_path, monkeypatch):
    settings = {"dataset_dir": phantoms, "max_epochs": 4, "batch_size": 1, "val_interval": 1, **TINY_UNET}
    run("source_unet", "train", output_dir="whole", **settings)
    interrupt_after(monkeypatch, SourceTrainer, "_iteration", 5)
    with pytest.raises(SystemExit, match="interrupted"):
        run("source_unet", "train", output_dir="broken", **settings)
    interrupt_after(monkeypatch, SourceTrainer, "_iteration", 4)  # only two epochs are left
    run("source_unet", "train", output_dir="broken", **settings)
    torch.testing.assert_close(weights(tmp_path / "broken/bundle"), weights(tmp_path / "whole/bundle"), rtol=0, atol=0)
    assert table(tmp_path / "broken/curves.csv") == table(tmp_path / "whole/curves.csv")


def test_fine_tuning_starts_from_the_source_and_val_dir_is_not_trained_on(trained, phantoms, tmp_path):
    settings = {"source_bundle": trained / "bundle", "val_dir": phantoms / "phantom-011", "learning_rate": 0}
    run("source_unet", "train", dataset_dir=phantoms, output_dir="out", max_epochs=1, **settings)
    kernel = "model.0.conv.unit0.conv.weight"
    assert torch.equal(weights(tmp_path / "out/bundle")[kernel], weights(trained / "bundle")[kernel])
    history = json.loads((tmp_path / "out/bundle/configs/metadata.json").read_text())["segmentation_model"]["history"]
    assert len(history) == 2
    assert history[1].startswith("Trained on 2 labelled cases")


def test_a_case_without_a_label_is_left_out_and_named(phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "phantom-010/phantom-010-seg.nii.gz").unlink()
    with pytest.raises(SystemExit, match="phantom-010: no single label"):
        run(
            "source_unet",
            "train",
            dataset_dir=data,
            val_dir=data / "phantom-012",
            output_dir="out",
            max_epochs=1,
            **TINY_UNET,
        )
    assert weights(tmp_path / "out/bundle")


def test_the_paper_overlay_gives_the_published_network():
    parser = ConfigParser(ConfigParser.load_config_files(config_files("source_unet", "train", "paper")))
    assert sum(parameter.numel() for parameter in parser.get_parsed_content("network_def").parameters()) == 19_228_831
    assert (parser["size"], parser["spacing"]) == ([160, 192, 160], None)


def test_a_resizing_grid_trains_and_segments(phantoms, tmp_path):
    settings = TINY_UNET | {"spacing": "null", "amp": True}
    run(
        "source_unet", "train", "paper", dataset_dir=phantoms, output_dir="out", max_epochs=1, num_workers=0, **settings
    )
    run(tmp_path / "out/bundle", dataset_dir=phantoms, output_dir="masks")
    assert [mask.shape for mask in masks(tmp_path / "masks").values()] == [(40, 48, 40)] * 3


def dynunet(strides):
    layers = {"kernel_size": [3] * len(strides), "strides": strides, "upsample_kernel_size": strides[1:]}
    return {"_target_": "DynUNet", "filters": [4] * len(strides), "norm_name": "batch", **layers}


NETWORKS = {
    "per-axis strides": (dynunet([1, [2, 2, 1], 2, [2, 2, 1]]), [8, 8, 2]),
    "its own deep supervision": (dynunet([1, 2, 2]) | {"deep_supervision": True}, 4),
    "SegResNet": ({"_target_": "SegResNet", "init_filters": 2, "norm": "batch", "blocks_down": [1, 1, 1, 1]}, 8),
    "a list of outputs": ({"_target_": "SegResNetDS", "init_filters": 2, "blocks_down": [1, 1, 1], "dsdepth": 2}, 8),
    "one size only": (
        {"_target_": "UNETR", "img_size": [32] * 3, "feature_size": 2, "hidden_size": 12, "mlp_dim": 8, "num_heads": 2},
        16,
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_any_monai_network_trains_and_segments(phantoms, tmp_path, name):
    network_def, multiple = NETWORKS[name]
    network_def = network_def | {"spatial_dims": 3, "in_channels": 4, "out_channels": 3}
    settings = TINY_UNET | {"network_def": network_def, "size": network_def.get("img_size", [24, 32, 24])}
    run("source_unet", "train", dataset_dir=phantoms, output_dir="out", max_epochs=1, **settings)
    model = load_model(tmp_path / "out/bundle")
    assert model.metadata["segmentation_model"]["size_multiple"] == multiple
    assert model.grid.fixed == ("img_size" in network_def)
    assert any("supervision" in key for key in weights(tmp_path / "out/bundle")) == ("deep_supervision" in network_def)
    run(tmp_path / "out/bundle", dataset_dir=phantoms / "phantom-010", output_dir="masks")
    assert [mask.shape for mask in masks(tmp_path / "masks").values()] == [(40, 48, 40)]


def test_a_size_that_the_network_cannot_take_is_named(phantoms):
    with pytest.raises(SystemExit, match=r"size is \[80, 96, 72\]; this network needs multiples of 16"):
        run("source_unet", "train", dataset_dir=phantoms, size=[80, 96, 72])


def test_the_recipe_has_the_shipped_network_and_grid():
    training = ConfigParser.load_config_files(config_files("source_unet", "train"))
    shipped = load_model(BUNDLES / "source_unet")
    assert training["network_def"] == shipped.network_def
    assert (training["size"], training["spacing"]) == (shipped.grid.size, shipped.grid.spacing)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_recipe_supervises_three_levels_and_clips(phantoms, tmp_path, monkeypatch, precision):
    monkeypatch.setenv(PRECISION_VARIABLE, precision)
    seen = {}

    class Watcher:
        def attach(self, engine):
            engine.add_event_handler(Events.ITERATION_COMPLETED, self)

        def __call__(self, engine):
            seen["dtype"] = engine.network.heads[0].dtype
            seen["shapes"] = [tuple(logits.shape[2:]) for logits in engine.state.output["pred"]]
            seen["norm"] = torch.nn.utils.get_total_norm([p.grad for p in engine.network.parameters()]).item()

    monkeypatch.setattr("tests.support.Watcher", Watcher, raising=False)
    small = {"network_def#filters": [2] * 5, "spacing": [6] * 3, "size": [32] * 3, "train#augmentation#patch": 16}
    watched = {"train#handlers": [{"_target_": "tests.support.Watcher"}], "train#trainer#max_gradient_norm": 0.01}
    run("source_unet", "train", "cpu", dataset_dir=phantoms, output_dir="out", max_epochs=1, **small, **watched)
    shapes = [(16,) * 3, (8,) * 3, (4,) * 3]
    assert seen == {"dtype": getattr(torch, precision), "shapes": shapes, "norm": pytest.approx(0.01, rel=1e-3)}


def test_batch_statistics_are_averaged_at_the_end(trained):
    counts = {int(value) for name, value in weights(trained / "bundle").items() if "num_batches_tracked" in name}
    assert counts == {60 // 5}


@needs_cuda
@pytest.mark.parametrize("bfloat16", [True, False])
def test_mixed_precision_training_on_cuda(phantoms, tmp_path, monkeypatch, bfloat16):
    monkeypatch.setattr("custom_components.runtime.mixed.has_bfloat16", lambda device: bfloat16)
    monkeypatch.delenv(PRECISION_VARIABLE)
    settings = TINY_UNET | {"amp": True, "device": "cuda"}
    run("source_unet", "train", dataset_dir=phantoms, output_dir="out", max_epochs=60, **settings)
    assert float(table(tmp_path / "out/curves.csv")[-1]["val_dice"]) > 0.4
    assert all(value.device.type == "cpu" for value in weights(tmp_path / "out/bundle").values())
