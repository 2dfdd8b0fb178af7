"""What a model's bundle records of its training cases, for the methods that compare a site with the source."""

import math

import torch
from torch import nn

from custom_components.runtime import channels_last, frozen, release_freed_memory
from custom_components.selection.inferer import FeatureInferer
from custom_components.selection.stdr import embed, source_references
from custom_components.training.examples import Examples
from custom_components.tta.comparison.eata import fisher_information
from custom_components.tta.norms import NormLayers

#: By the network's number of axes. A 3-D case costs a backward pass.
_MOST_CASES = {2: 200, 3: 50}


@torch.no_grad()
def summarise_source(network: nn.Module, spatial_dims: int, examples: Examples) -> dict[str, torch.Tensor]:
    """Of a 3-D network, ``fisher`` for EATA; of a 2-D one, ``references`` for STDR.

    Each example has an ``image`` (4, X, Y, Z) on the network's grid. No label is needed.
    """
    rows = range(0, len(examples), math.ceil(len(examples) / _MOST_CASES[spatial_dims]))
    network = frozen(network)
    like = next(network.parameters())
    images = (channels_last(examples[row]["image"][None].to(like)) for row in rows)
    if spatial_dims == 2:
        return {"references": source_references(torch.cat([_embeddings(network, image) for image in images]))}
    if not list(NormLayers(network).norms.parameters()):
        return {}
    fishers = []
    for image in images:
        fishers.append(fisher_information(network, image).cpu())
        release_freed_memory()
    return {"fisher": torch.stack(fishers).mean(dim=0)}


def _embeddings(network: nn.Module, image: torch.Tensor) -> torch.Tensor:
    result, with_brain = FeatureInferer()(image, network), image[0].bool().any(dim=(0, 1, 2))
    return embed(result["logits"][0].movedim(3, 0).softmax(dim=1), result["finest"][0])[with_brain].cpu()
