"""The command that adds its source's summaries to a bundle."""

from pathlib import Path

from monai.transforms import Compose, SelectItemsd

from custom_components.arguments import Location, checked
from custom_components.errors import InputError
from custom_components.models import load_model
from custom_components.models.model import write_summaries
from custom_components.runtime import keep_freed_memory, pick_device
from custom_components.sites import Cohort
from custom_components.training import Examples
from custom_components.training.summaries import summarise_source
from custom_components.transforms import LoadCased, ToNetworkGridd


@checked
def summarise(bundle: Location, dataset_dir: Location, sequence_order: str | None = None, device: str = "auto") -> None:
    """Add to a bundle the summaries of its source's scans that EATA and STDR need. Training does this by itself."""
    keep_freed_memory()
    model, cases = load_model(bundle, pick_device(device)), Cohort(dataset_dir, None, sequence_order).cases
    if len(model.members) > 1:
        raise InputError(f"{bundle} is an ensemble; summarise each of its models with that model's own source scans")
    examples = Examples(cases, Compose([LoadCased(), ToNetworkGridd(model.grid), SelectItemsd("image")]))
    write_summaries(Path(bundle), summarise_source(model.network, model.spatial_dims, examples))
    if examples.refusals:
        raise InputError("; ".join(f"{name} was left out: {reason}" for name, reason in examples.refusals.items()))
