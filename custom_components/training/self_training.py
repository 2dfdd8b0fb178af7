"""Learning a site without labels."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from custom_components import runtime
from custom_components.metrics import dice
from custom_components.regions import activate, region_probabilities
from custom_components.training.patch_tuner import PatchTuner, Recipe, rate_factor, shuffled_cycle
from custom_components.training.patches import Example, ExampleStore
from custom_components.tta import Vista
from custom_components.tta.boxes import Box

_Item_co = TypeVar("_Item_co", covariant=True)
#: One round of learning reads at most this many cases, and takes at most this many cases' steps.
MOST_CASES = 24
_CHECKED_CASES = 4
_PATCH_MM = (80, 80, 80)


class Lazy(Protocol[_Item_co]):
    """Cases that may be read only when they are indexed, as in a list or a MONAI ``Dataset``. None is one to skip."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> _Item_co | None: ...


class Learning(NamedTuple):
    """What a round of learning did. ``note`` says why it was undone, if it was."""

    cases: int = 0
    steps: int = 0
    note: str = ""


class _Check(NamedTuple):
    row: int
    box: Box
    source_dice: float


@torch.inference_mode(False)
@torch.no_grad()
def learn_site(
    adapter: Vista,
    network: nn.Module,
    new: Lazy[torch.Tensor],
    earlier: Lazy[torch.Tensor] = (),
    handlers: Sequence[Any] = (),
) -> Learning:
    """Have the teacher label a site's cases, and train ``adapter``'s student on them.

    The work follows the number of ``new`` cases, up to ``MOST_CASES``. As many ``earlier`` cases join them, if there is
    room, so that the student does not forget. If it then agrees with the teacher less than the source does, the round
    is undone.

    Args:
        network: the one that ``adapter.predict`` will be given.
        new: images (4, X, Y, Z) on the network's grid, like ``earlier``.
        handlers: for the ``PatchTuner``. With the same arguments, a resumed run ends with the same weights.
    """
    adapter.bind(network)
    if not adapter.learns or not len(new):
        return Learning()
    rng = np.random.default_rng([adapter.seed, adapter.cases_learnt])
    with ExampleStore() as examples:
        checks = _label(adapter, new, MOST_CASES, examples, rng)
        if not (fresh := len(examples)):
            return Learning()
        _label(adapter, earlier, min(fresh, MOST_CASES - fresh), examples, rng)

        share, patch_mm = rate_factor(len(examples)), None if adapter.whole_images else _PATCH_MM
        recipe = Recipe(share * adapter.learning_rate, adapter.voxel_mm, patch_mm, float(adapter.consistency_loss))
        rows = shuffled_cycle(range(len(examples)), max(round(share * adapter.steps * fresh), 1), rng)
        start = adapter.source if adapter.student is None else adapter.student
        tuner = PatchTuner(start, examples, rows, recipe, int(rng.integers(2**32)), handlers)
        runtime.release_freed_memory()
        tuner.run()
        runtime.release_freed_memory()
        adapter.setback = _judge(tuner.network, examples, checks, adapter.guard_margin)
        runtime.release_freed_memory()
    if not adapter.setback:
        adapter.adopt(tuner.network.state_dict())
        adapter.cases_learnt += fresh
    return Learning(len(examples), len(rows), adapter.setback)


def sample(
    images: Lazy[torch.Tensor], count: int, like: torch.Tensor, rng: np.random.Generator
) -> Iterator[torch.Tensor]:
    """Up to ``count`` of ``images``, as batches of one, with the device and type of ``like``."""
    chosen = rng.permutation(len(images))[:count].tolist()
    for image in tqdm(runtime.one_ahead(images[row] for row in chosen), "labelling", len(chosen), unit="case", delay=2):
        runtime.release_freed_memory()
        if image is not None:
            yield runtime.channels_last(image.as_subclass(torch.Tensor)[None].to(like))


def _label(
    adapter: Vista, images: Lazy[torch.Tensor], count: int, store: ExampleStore, rng: np.random.Generator
) -> list[_Check]:
    checks: list[_Check] = []
    for image in sample(images, count, next(adapter.source.parameters()), rng):
        if (found := adapter.pseudo_labels(image, rng)) is None:
            continue
        (probabilities, trusted, _), logits = found
        targets = probabilities > 0.5 if adapter.pseudo_label_loss else probabilities
        row = store.add(Example(image[0], targets[0].float(), trusted[0]))
        if len(checks) < _CHECKED_CASES:
            checks.append(_Check(row, adapter.box(logits), _agreement(logits, probabilities)))
        del found, probabilities, trusted, _, logits, targets  # Room for the next case's passes.
    return checks


def _judge(student: nn.Module, examples: ExampleStore, checks: Sequence[_Check], margin: float) -> str:
    """Why ``student`` must not be used; empty if it may."""
    like, fast = next(student.parameters()), runtime.for_inference(student)
    if not all(parameter.isfinite().all() for parameter in student.parameters()):
        return "learning from this site was rolled back, because its weights were not finite"
    cases = (examples.read(check.row, check.box, like.device) for check in checks)
    after = fmean(_agreement(runtime.forward(fast, image[None].to(like)), targets[None]) for image, targets, _ in cases)
    before = fmean(check.source_dice for check in checks)
    if after >= before - margin:
        return ""
    return (
        "learning from this site was rolled back, because it made the masks worse: their Dice against the teacher's "
        f"fell from {before:.2f} to {after:.2f}"
    )


def _agreement(logits: torch.Tensor, targets: torch.Tensor) -> float:
    return float(dice(region_probabilities(activate(logits)) > 0.5, targets > 0.5).mean())
