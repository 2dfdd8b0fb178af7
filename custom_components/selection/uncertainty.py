"""The two classic selectors, which take the slices that are most uncertain on average."""

from torch import Tensor

from custom_components.selection.entropy import entropy_map
from custom_components.selection.rua import FIELD_MM
from custom_components.selection.selector import Selector, Summary


def slice_means(maps: Tensor, spacing: float) -> Tensor:
    """The means (S,) of maps (S, H, W) over the paper's whole slice, so that cropping and padding do not matter."""
    return maps.cpu().double().sum(dim=(1, 2)) * (spacing / FIELD_MM) ** 2


class EntropySelector(Selector):
    """A slice's score is the mean of −Σₖ pₖ·ln pₖ, which counts as zero outside the brain."""

    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        return {"scores": slice_means(entropy_map(probabilities, brain), self.spacing)}


class LeastConfidenceSelector(Selector):
    """A slice's score is the mean of 1 − maxₖ pₖ, which counts as zero outside the brain."""

    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        return {"scores": slice_means((1 - probabilities.amax(dim=1).float()).cpu() * brain.cpu(), self.spacing)}
