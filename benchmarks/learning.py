"""A step of self-training and of fine-tuning on slices, beside a stock MONAI step on a patch of the same size."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai import transforms
from monai.losses import DiceCELoss

from benchmarks.timing import BUNDLES, row, seconds
from custom_components.cases import find_cases, read_label, read_scan
from custom_components.models import load_model
from custom_components.regions import to_regions
from custom_components.training import AnnotatedImage, learn_annotations, learn_site

STEPS = 6


class Clock:
    """A handler that notes when each step ends."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, lambda _: self.ends.append(time.perf_counter()))


def learning(scans: Path, scratch: Path) -> None:
    model, case = load_model(BUNDLES / "source_unet"), find_cases(scans)[0]
    scan = read_scan(case)
    image, placement = model.grid(scan)
    levels = placement.levels(torch.from_numpy(read_label(case, scan.geometry)[scan.box].copy())).squeeze()
    known = torch.zeros_like(levels, dtype=torch.bool)
    known[..., levels.count_nonzero(dim=(0, 1)).argmax()] = True
    annotated, adapter = [AnnotatedImage(image, levels, known)] * 2, model.adapter("vista", steps=4 * STEPS)
    example = {"image": image, "label": to_regions(levels[None, None])[0].float()}

    ours = _step(lambda clock: learn_site(adapter, model.network, [image], handlers=[clock]))
    row("self-training step", ours, _stock_step(example, 80), "stock MONAI")
    ours = _step(lambda clock: learn_annotations(model.network, annotated, [], 1, STEPS, handlers=[clock]))
    row("fine-tuning step", ours, _stock_step(example, 64), "stock MONAI")


def _step(learn: Callable[[Clock], Any]) -> float:
    """The median, which leaves out the step after which held-out cases are scored."""
    learn(clock := Clock())
    return float(torch.tensor(clock.ends, dtype=torch.float64).diff().median())


def _stock_step(example: dict[str, torch.Tensor], side: int) -> float:
    keys, network = ("image", "label"), load_model(BUNDLES / "source_unet").network
    augment = transforms.Compose(
        [
            transforms.RandSpatialCropd(keys, [side] * 3),
            transforms.RandFlipd(keys, 0.5),
            transforms.RandAdjustContrastd("image", 0.4),
            transforms.RandBiasFieldd("image", prob=0.4),
            transforms.RandGaussianNoised("image", 0.25),
        ]
    ).set_random_state(0)
    loss, optimizer = DiceCELoss(sigmoid=True), torch.optim.Adam(network.parameters())

    def step() -> None:
        patch = augment(example)
        optimizer.zero_grad()
        loss(network(patch["image"][None]), patch["label"][None]).backward()
        optimizer.step()

    return seconds(step)
