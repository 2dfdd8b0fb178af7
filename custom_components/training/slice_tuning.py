"""Fine-tuning a 3-D network on a few annotated slices, with a verdict."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from custom_components import runtime
from custom_components.arguments import Count, Natural, Weight, checked
from custom_components.errors import InputError
from custom_components.metrics import Verdict, judge
from custom_components.regions import activate, region_probabilities, to_regions
from custom_components.training.annotated import AnnotatedImage
from custom_components.training.hold_out import HoldOut, annotated_dice, choose_held_out
from custom_components.training.patch_tuner import PatchTuner, Recipe, rate_factor, shuffled_cycle
from custom_components.training.patches import ADJACENT, ANNOTATED, IGNORED, PSEUDO_LABEL, Example, ExampleStore
from custom_components.training.self_training import MOST_CASES, Lazy, sample
from custom_components.tta.boxes import WHOLE

_STEPS_PER_CASE = 20
_PATCH_MM = (64, 64, 64)
_PSEUDO_WEIGHT = 0.3
_PSEUDO_STEPS = 0.5
_DEGRADATION = 0.25
#: Layers up to this far apart are so alike that an annotation serves for the next ones too.
_ADJACENT_MM = 1.3


class Tuned(NamedTuple):
    """The ``weights`` that the ``verdict`` chose for the final masks, and the number of ``steps`` taken."""

    weights: dict[str, torch.Tensor]
    verdict: Verdict
    steps: int


@torch.inference_mode(False)
@torch.no_grad()
@checked
def learn_annotations(
    network: nn.Module,
    annotated: Lazy[AnnotatedImage],
    others: Lazy[torch.Tensor],
    voxel_mm: Weight,
    max_iterations: Count | None = None,
    learning_rate: Weight = 6e-4,
    whole_images: bool = False,
    seed: Natural = 0,
    handlers: Sequence[Any] = (),
) -> Tuned:
    """Fine-tune a copy of ``network`` on annotated slices, and on its own masks of a sample of the other cases.

    Some annotated cases are held out for the first part of the steps. The network is scored on them before and after
    that part, and then trains on all.

    Args:
        annotated: the cases with annotations, each read when it is indexed. None stands for one that cannot be used.
        others: the site's cases without annotations.
        voxel_mm: the mean side of the network's voxels.
        max_iterations: by default it follows the number of annotated cases, up to that of ``MOST_CASES``.
        learning_rate: Adam's, with annotations in a dozen cases or more. Fewer get less.
        whole_images: for a network that takes only one size, use no patches.
        handlers: for the ``PatchTuner``. With the same arguments, a resumed run ends with the same result.
    """
    rng, like = np.random.default_rng(seed), next(network.parameters())
    with ExampleStore() as examples:
        cases = runtime.one_ahead(annotated[row] for row in range(len(annotated)))
        for case in tqdm(cases, "reading", len(annotated), unit="case", delay=2):
            runtime.release_freed_memory()
            if case is not None and case.known.any():
                examples.add(to_example(case, voxel_mm))
        if not (count := len(examples)):
            raise InputError("no annotated slice shows brain in a case that can be read")
        if not (held_out := choose_held_out(range(count), seed)):
            return Tuned(network.state_dict(), judge([], [], count), 0)

        fast = runtime.for_inference(network)
        for image in sample(others, min(2 * count, MOST_CASES // 2), like, rng):
            masks = region_probabilities(activate(runtime.forward(fast, image)))[0] > 0.5
            examples.add(Example(image[0], masks.float(), torch.full_like(masks[:1], PSEUDO_LABEL, dtype=torch.uint8)))

        steps = max_iterations or _STEPS_PER_CASE * min(count, MOST_CASES)
        hold_out = HoldOut(network, lambda candidate: _score(candidate, examples, held_out), count, steps)
        rows = _schedule(count, held_out, len(examples), hold_out.until, steps, rng)
        patch_mm = None if whole_images else _PATCH_MM
        recipe = Recipe(learning_rate * rate_factor(count), voxel_mm, patch_mm, _DEGRADATION, _PSEUDO_WEIGHT)
        tuner = PatchTuner(network, examples, rows, recipe, seed, handlers, hold_out)
        tuner.run()
        verdict = hold_out.verdict(tuner.network)
    return Tuned((tuner.network if verdict.use_after else network).state_dict(), verdict, steps)


def to_example(case: AnnotatedImage, voxel_mm: float) -> Example:
    """On a fine grid, each annotated slice also labels the layer to either side of it."""
    levels, trust = case.levels.clone(), ANNOTATED * case.known.byte()
    if voxel_mm <= _ADJACENT_MM:
        layers = [case.known.movedim(axis, 0).flatten(1).any(dim=1) for axis in range(3)]
        across = min(range(3), key=lambda axis: int(layers[axis].sum()))
        stack, trusts = levels.movedim(across, 0), trust.movedim(across, 0)
        for row in layers[across].nonzero()[:, 0].tolist():
            for beside in {max(row - 1, 0), min(row + 1, len(stack) - 1)}:
                free = (trusts[row] == ANNOTATED) & (trusts[beside] == IGNORED)
                stack[beside][free], trusts[beside][free] = stack[row][free], ADJACENT
    return Example(case.image.as_subclass(torch.Tensor), to_regions(levels[None, None])[0].float(), trust[None])


def _schedule(
    annotated: int, held_out: Sequence[int], examples: int, until: int, steps: int, rng: np.random.Generator
) -> list[int]:
    """Each step's example. The first ``annotated`` have annotations; those held out catch up after step ``until``."""
    early = [row for row in range(annotated) if row not in held_out]
    rows = shuffled_cycle(early, until, rng) + shuffled_cycle([*early, *held_out, *held_out], steps - until, rng)
    if count := math.floor(_PSEUDO_STEPS * steps * (1 - annotated / examples)):
        places = np.linspace(0, steps, count, endpoint=False).astype(int)
        for place, row in zip(places, shuffled_cycle(range(annotated, examples), count, rng), strict=True):
            rows[place] = row
    return rows


@torch.no_grad()
def _score(network: nn.Module, examples: ExampleStore, rows: Sequence[int]) -> list[float]:
    like, fast, scores = next(network.parameters()), runtime.for_inference(network), []
    for row in rows:
        runtime.release_freed_memory()
        image, targets, trust = examples.read(row, WHOLE, like.device)
        logits, known = runtime.forward(fast, image[None].to(like))[0], trust[0] == ANNOTATED
        scores.append(annotated_dice(logits[:, known], targets[:, known].sum(dim=0)))
    return scores
