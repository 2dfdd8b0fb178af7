"""MemBN: batch norm with a memory of recent statistics."""

from typing import Any

import numpy as np
import torch

from custom_components.arguments import Count, Natural, Weight, checked
from custom_components.tta.adapter import Prediction
from custom_components.tta.comparison.base import Memory, NormAdapter
from custom_components.tta.norms import before_each, set_statistics, statistics_of


class MemBN(NormAdapter):
    """Each batch norm uses α·source + (1 − α)·memory, with α = d_memory/(d_memory + d_source). Nothing trains.

    The memory is the mean of a queue with an entry for each case, the current one included. A distance is
    d = ‖Δmean‖ + ‖Δvariance‖, from the current case. With one entry, α is 0.5.

    Args:
        capacity: the queues' length.
        outlier: beyond ten entries, the queues are emptied when a case's distance from the first layer's memory is
            this many deviations above the entries' own.
    """

    @checked
    def __init__(self, capacity: Count = 128, outlier: Weight = 3.0, episodic: bool = False, seed: Natural = 0) -> None:
        super().__init__(episodic, seed)
        self.capacity, self.outlier = capacity, outlier

    def reset(self) -> None:
        super().reset()
        self.student.require_statistics()
        self.memory = Memory(queues={})

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"memory": self.memory}

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        with before_each(self.student.batch_norms, self._remember):
            return Prediction(self.student(image), self.unadapted(image))

    def _remember(self, index: int, case: torch.Tensor) -> None:
        queues = self.memory["queues"]
        if index == 0 and len(queue := queues.get(0, case[:0]).to(case)) > 10:
            deviation, usual = torch.std_mean(_distance(queue, queue.mean(dim=0)))
            if _distance(case, queue.mean(dim=0)) > usual + self.outlier * deviation:
                queues.clear()
        queue = queues[index] = torch.cat([queues.get(index, case[None][:0]).to(case), case[None]])[-self.capacity :]
        remembered, source = queue.mean(dim=0), statistics_of(self.origin.batch_norms[index])
        near, far = _distance(case, remembered), _distance(case, source)
        share = float(near / (near + far).clamp(min=1e-12)) if len(queue) > 1 else 0.5
        set_statistics(self.student.batch_norms[index], remembered.lerp(source, share))


def _distance(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first - second).norm(dim=-1).sum(dim=-1)
