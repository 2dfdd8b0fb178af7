"""Each stage, from Python, beside its plain equivalent or its floor."""

import contextlib
import io
import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai import metrics, transforms
from monai.bundle import ConfigParser
from monai.data import MetaTensor

from benchmarks.interfaces import STOCK
from benchmarks.timing import BUNDLES, row, seconds
from custom_components.annotation import observe_scan
from custom_components.bundling import load_model
from custom_components.cases import find_cases, read_label, read_scan, write_nifti
from custom_components.cases.content import examine
from custom_components.metrics import score_regions
from custom_components.networks import AxialInferer
from custom_components.regions import to_regions
from custom_components.reports import case_figure
from custom_components.runtime import channels_last, forward, frozen
from custom_components.selection import SELECTORS, create_selector
from custom_components.selection.inferer import FeatureInferer
from custom_components.training.batches import fit
from custom_components.transforms import ToMaskd, segment
from custom_components.transforms.dictionary import mask_values
from custom_components.tta import create_adapter
from custom_components.workflows.stages import stage_parser
from tests.reference.sfada_net import PlainSFADANet

#: The passes through the network that each adapter's formula asks for, a backward pass counting as one. The source's
#: own, which the report shows, is among them. `vista` learns a site beforehand, so it has no such number.
PASSES = {"vista_paper": 92, "none": 1, "norm": 2, "tent": 3, "eata": 3, "come": 3}
PASSES |= {"vptta": 4, "pass": 6, "testfit": 4, "membn": 2, "smart": 18}


@torch.no_grad()
def one_case(scans: Path, scratch: Path) -> None:
    """From files to a mask, its scores and its picture."""
    case, model = find_cases(scans)[0], load_model(BUNDLES / "source_unet")
    stock = ConfigParser(ConfigParser.load_config_file(STOCK) | {"output_dir": str(scratch)})
    spatial, normalise, after = (stock.get_parsed_content(key) for key in ("spatial", "normalise", "postprocessing"))
    paths = {"image": [source.path for source in case.images.values()]}
    row("reading", seconds(lambda: read_scan(case)), seconds(lambda: spatial(paths, end=1)), "LoadImaged")
    scan, loaded = read_scan(case), spatial(paths, end=1)
    backgrounds = dict.fromkeys(case.images, 0.0)
    row(
        "content checks, within reading", seconds(lambda: list(examine(scan.image.numpy(), backgrounds, scan.geometry)))
    )
    plain = seconds(lambda: normalise(spatial({"image": loaded["image"].clone()}, start=1)["image"]))
    row("preprocessing", seconds(lambda: model.grid(scan)), plain, "MONAI's transforms")

    (image, placement), adapter = model.grid(scan), create_adapter("none")
    row(
        "network",
        seconds(lambda: adapter(image[None], model.network)),
        seconds(lambda: model.network(image[None])),
        "as it is",
    )
    data = {"scan": scan, "placement": placement, "pred": adapter(image[None], model.network)[0]}
    source = spatial(paths)["image"]
    logits = model.network(normalise(source.clone())[None])[0]
    plain = seconds(lambda: after({"image": source, "pred": logits.clone()}, end=4))
    row("back to the input's grid", seconds(lambda: ToMaskd()(data)), plain, "Invertd")
    result, mask = ToMaskd()(data), after({"image": source, "pred": logits.clone()}, end=4)["pred"]
    np.testing.assert_equal(mask.shape, result["pred"].shape)
    ours = seconds(lambda: write_nifti(scratch / "mask.nii.gz", mask_values(result), scan.geometry.header))
    row("writing", ours, seconds(lambda: after({"pred": mask}, start=4)), "SaveImaged")

    levels = segment(data["pred"], scan, placement).numpy()
    found, truth, spacing = scan.uncrop(levels), read_label(case, scan.geometry), scan.geometry.spacing
    pair = [to_regions(torch.from_numpy(levels.copy())[None, None]).byte() for levels in (found, truth)]
    shared = [scores[:4] for scores in score_regions(found, truth, spacing).values()]
    np.testing.assert_allclose(shared, monai_scores(*pair, spacing), 1e-4)
    ours, plain = seconds(lambda: score_regions(found, truth, spacing)), seconds(lambda: monai_scores(*pair, spacing))
    row("scoring", ours, plain, "MONAI's metrics, with equal values but no lesion-wise scores")
    row("a case's picture", seconds(lambda: case_figure(scan.image.numpy(), spacing, {"after": levels}, {})))


def monai_scores(found: torch.Tensor, truth: torch.Tensor, spacing: tuple[float, ...]) -> np.ndarray:
    matrix = metrics.get_confusion_matrix(found, truth)
    rates = [metrics.compute_confusion_matrix_metric(name, matrix) for name in ("sensitivity", "precision")]
    distances = metrics.compute_hausdorff_distance(found, truth, True, percentile=95, spacing=spacing)
    return torch.cat([metrics.compute_dice(found, truth), distances, *rates]).T.numpy()


def adapters(scans: Path, scratch: Path) -> None:
    """On the central 96³ voxels of a case, since the whole of it would take ``vista_paper`` ten minutes."""
    model = load_model(BUNDLES / "vista_tta")
    image, network = fit(model.grid(read_scan(find_cases(scans)[0]))[0], [96] * 3)[None], frozen(model.network)
    unit = seconds(lambda: forward(network, image), 5)
    for method in PASSES:
        adapter = create_adapter(method, model.voxel_mm, model.summaries)
        ours = seconds(lambda adapter=adapter: adapter(image, model.network), 1 if method == "vista_paper" else 2)
        row(f"adapter: {method}", ours, PASSES[method] * unit, f"the floor of {PASSES[method]:g} passes")


@torch.no_grad()
def selection(scans: Path, scratch: Path) -> None:
    model, scan = load_model(BUNDLES / "sfada_net"), read_scan(find_cases(scans)[0])
    image, network = model.grid(scan)[0], channels_last(model.network)
    plain = PlainSFADANet(width=model.network_def["width"]).load_weights(network.state_dict()).eval()
    reference = seconds(lambda: [plain(part) for part in image.movedim(3, 0).split(16)], 1)
    row("SFADA-Net", seconds(lambda: AxialInferer()(image[None], network), 2), reference, "a step-by-step scan")
    maps = {name: batch[0] for name, batch in FeatureInferer()(image[None], network).items()}

    def select(method: str) -> None:
        selector = create_selector(method, model.summaries, spacing=model.voxel_mm)
        observe_scan(selector, "case", scan, image, maps)
        selector.select()

    for method in SELECTORS:
        row(f"selector: {method}", seconds(lambda method=method: select(method), 2))


def training(scans: Path, scratch: Path) -> None:
    """Steps of the bundles' own engines, with the share of them that is spent waiting for a batch."""
    for bundle in ("source_unet", "sfada_net"):
        settings = {"dataset_dir": scans, "output_dir": scratch / bundle, "val_interval": 999}
        parser = stage_parser(BUNDLES / bundle, ["train", "cpu"] if bundle == "source_unet" else ["train"], settings)
        step, waiting = _steps(parser.get_parsed_content("train#trainer"))
        row(
            f"training step: {bundle}",
            step,
            _plain_step(parser) if bundle == "source_unet" else None,
            "stock MONAI",
            f"(waits {waiting / step:.0%})",
        )
    chosen = stage_parser(BUNDLES / "sfada_net", ["adapt"], {"output_dir": scratch / "adapt", "trainer#ramp_start": 0})
    row("Mean Teacher step", _steps(chosen.get_parsed_content("trainer"))[0])


def _steps(engine: Any, count: int = 12) -> tuple[float, float]:
    """The mean seconds of a step, and of the wait for its batch, after two to warm up."""
    marks: dict[Any, list[float]] = {
        Events.GET_BATCH_STARTED: [],
        Events.ITERATION_STARTED: [],
        Events.ITERATION_COMPLETED: [],
    }
    for event, times in marks.items():
        engine.add_event_handler(event, lambda _, times=times: times.append(time.perf_counter()))
    engine.add_event_handler(Events.ITERATION_COMPLETED(once=count + 2), engine.terminate, skip_completed=True)
    with contextlib.redirect_stderr(io.StringIO()):
        engine.run()
    asked, started, ended = (np.array(times[2 : count + 2]) for times in marks.values())
    return float((ended - asked).mean()), float((started - asked).mean())


def _plain_step(parser: ConfigParser) -> float:
    """The same network and batch size in float32, with MONAI's transforms for most of the augmentation."""
    both = {"keys": ("image", "label"), "mode": ("bilinear", "nearest")}
    augment = transforms.Compose(
        [
            transforms.RandFlipd(both["keys"], 0.5),
            transforms.RandAffined(prob=0.8, rotate_range=[0.5] * 3, scale_range=[0.2] * 3, **both),
            transforms.RandAdjustContrastd("image", 0.4),
            transforms.RandBiasFieldd("image", prob=0.4),
            transforms.RandGaussianNoised("image", 0.25),
        ]
    ).set_random_state(0)
    network, loss = parser.get_parsed_content("network_def"), parser.get_parsed_content("train#loss")
    optimizer, examples = (
        torch.optim.AdamW(network.parameters()),
        itertools.repeat(parser.get_parsed_content("train#dataset")[0]),
    )

    def steps() -> None:
        for _ in range(4):
            batch = [augment({key: MetaTensor(next(examples)[key]) for key in both["keys"]}) for _ in range(2)]
            images, levels = (torch.stack([item[key].as_tensor() for item in batch]) for key in both["keys"])
            optimizer.zero_grad()
            loss(network(images), levels).backward()
            optimizer.step()

    return seconds(steps, 1) / 4
