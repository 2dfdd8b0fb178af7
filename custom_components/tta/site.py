"""What a stream remembers of the site that its recent cases came from."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from custom_components.tta.norms import before_each, set_statistics, statistics_of

#: About how far one source case's batch statistics lie from another's, so that a smaller shift shows nothing.
CASE_SPREAD = 0.15


class SiteMemory:
    """The mean batch-norm statistics and signatures of the cases since the last change of site.

    Averaging over cases keeps one large tumour from skewing the statistics. Old cases fade after ``window``.
    """

    def __init__(self, window: int = 10) -> None:
        self.window, self.count = window, 0
        self.statistics: dict[int, torch.Tensor] = {}
        self.signatures: list[torch.Tensor] = []

    def is_foreign(self, signature: torch.Tensor, factor: float = 2.5) -> bool:
        """Whether a case lies over ``factor`` times as far from the site's signature as its own cases do."""
        if len(self.signatures) < 4:
            return False
        known = torch.stack(self.signatures).flatten(1)
        centre = known.mean(dim=0)
        spread = (known.var(dim=0).sum() * (1 + 1 / len(known))).sqrt()
        return bool((signature.flatten().cpu() - centre).norm() > factor * spread.clamp(min=0.3))

    def add(self, signature: torch.Tensor) -> None:
        self.signatures = [*self.signatures, signature.cpu()][-self.window :]
        self.count += 1

    def anchoring(
        self, layers: Sequence[_BatchNorm], sources: Sequence[_BatchNorm], weight: float
    ) -> AbstractContextManager[None]:
        """Within this, a forward pass joins the site's statistics, and sets each layer's between the two.

        They are source + weight·evidence·(site − source). The evidence is 1 − (1 + 1/n)·(0.15/d)², or 0, after n cases
        whose statistics lie d from the source's: the root mean square of Δmean/σ and of Δln σ over the channels.
        """

        def anchor(index: int, case: torch.Tensor) -> None:
            site = self.statistics.get(index, case).to(case).lerp(case, 1 / min(self.count, self.window))
            self.statistics[index], source = site, statistics_of(sources[index])
            deviations = (torch.stack([site[1], source[1]]) + 1e-5).sqrt()
            gaps = torch.cat([(site[0] - source[0]) / deviations[1], (deviations[0] / deviations[1]).log()])
            evidence = 1 - (1 + 1 / min(self.count, self.window)) * CASE_SPREAD**2 / gaps.square().mean()
            set_statistics(layers[index], source.lerp(site, weight * evidence.clamp(min=0)))

        return before_each(layers, anchor)

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "statistics": self.statistics, "signatures": self.signatures}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count, self.statistics, self.signatures = state["count"], state["statistics"], state["signatures"]
