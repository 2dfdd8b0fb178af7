"""VPTTA: a prompt on the low frequencies, for a frozen network."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from custom_components.arguments import Count, Natural, Weight, checked
from custom_components.regions import SEQUENCES
from custom_components.tta.adapter import Prediction
from custom_components.tta.comparison.base import Memory, NormAdapter, descend
from custom_components.tta.frequencies import LowFrequencies
from custom_components.tta.norms import before_each, set_statistics, statistics_of

_REMEMBERED, _NEIGHBOURS, _TEMPERATURE = 40, 16, 0.2


class VPTTA(NormAdapter):
    """A prompt multiplies each sequence's central Fourier amplitudes, and learns to align the batch statistics.

    For case i, batch norm mixes the share λ = 1/(√i/5 + 1) of the case's statistics with the source's. The loss is the
    layers' mean of |μ − μ_mix| + |σ − σ_mix|. A prompt starts from those of the most similar earlier cases.

    Args:
        side: the prompt's bins along each axis. One bin, the mean, would be void for a z-scored image.
    """

    @checked
    def __init__(
        self, steps: Count = 1, learning_rate: Weight = 0.05, side: Count = 5, episodic: bool = False, seed: Natural = 0
    ) -> None:
        super().__init__(episodic, seed)
        self.steps, self.learning_rate, self.bins = steps, learning_rate, (side,) * 3

    def reset(self) -> None:
        super().reset()
        self.student.require_statistics()
        self.prompt = nn.Parameter(statistics_of(self.student.batch_norms[0]).new_ones(len(SEQUENCES), *self.bins))
        self.optimizer = torch.optim.Adam([self.prompt], self.learning_rate, (0.9, 0.99))
        self.memory = Memory(amplitudes=[], prompts=[])

    def first_prompt(self, amplitudes: torch.Tensor) -> torch.Tensor:
        """Ones, until there are enough earlier cases; then the nearest ones' prompts, by softmax(cosine / 0.2)."""
        if len(self.memory["prompts"]) < _NEIGHBOURS:
            return torch.ones_like(self.prompt)
        known, prompts = (torch.stack(self.memory[name]).to(amplitudes) for name in ("amplitudes", "prompts"))
        cosines, rows = torch.cosine_similarity(known, amplitudes[None]).topk(_NEIGHBOURS)
        return torch.tensordot((cosines / _TEMPERATURE).softmax(dim=0), prompts[rows], dims=1)

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"optimizer": self.optimizer, "memory": self.memory}

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        box = LowFrequencies(image, self.bins)
        amplitudes = box.spectra.abs().flatten()
        self.prompt.copy_(self.first_prompt(amplitudes))
        for _ in range(self.steps):
            with torch.enable_grad():
                descend(self.optimizer, self._forward(image, box)[1])
        for name, entry in (("amplitudes", amplitudes), ("prompts", self.prompt.clone())):
            self.memory[name] = [*self.memory[name], entry.cpu()][-_REMEMBERED:]
        return Prediction(self._forward(image, box)[0], self.unadapted(image))

    def _forward(self, image: torch.Tensor, box: LowFrequencies) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits of the prompted image, and the loss."""
        share, gaps = 1 / (math.sqrt(self.cases_seen + 1) / 5 + 1), []

        def mix(index: int, case: torch.Tensor) -> None:
            mixed = statistics_of(self.origin.batch_norms[index]).lerp(case.detach(), share)
            set_statistics(self.student.batch_norms[index], mixed)
            deviations = (case[1] + 1e-12).sqrt() - mixed[1].sqrt()
            gaps.append((case[0] - mixed[0]).abs().mean() + deviations.abs().mean())

        with before_each(self.student.batch_norms, mix):
            logits = self.student(image + box.to_volumes((self.prompt - 1) * box.spectra))
        return logits, torch.stack(gaps).mean()
