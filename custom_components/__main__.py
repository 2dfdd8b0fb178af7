"""``python -m custom_components``: the commands that are no bundle's."""

import logging
from pathlib import Path
from typing import Any

import fire
from fire.decorators import SetParseFn
from monai.transforms import Compose, SelectItemsd

from custom_components.arguments import Location, checked
from custom_components.bundling.command_line import NAMES, read_name
from custom_components.bundling.pack import pack
from custom_components.errors import InputError, find_cause
from custom_components.label_app.server import label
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
    examples = Examples(cases, Compose([LoadCased(), ToNetworkGridd(model.grid), SelectItemsd("image")]))
    write_summaries(Path(bundle), summarise_source(model.network, model.spatial_dims, examples))
    if examples.refusals:
        raise InputError("; ".join(f"{name} was left out: {reason}" for name, reason in examples.refusals.items()))


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    try:
        commands: dict[str, Any] = {"pack": pack, "label": label, "summarise": summarise}
        fire.Fire(
            {name: SetParseFn(read_name, *NAMES)(command) for name, command in commands.items()},
            name="python -m custom_components",
        )
    except Exception as error:
        if cause := find_cause(error, InputError) or find_cause(error, OSError):
            raise SystemExit(f"error: {cause}") from None
        raise


if __name__ == "__main__":
    main()
