"""Segmenting a site from Python, with no config and no runner."""

from typing import Any

from monai.data import Dataset
from monai.transforms import Compose

from custom_components.arguments import Location
from custom_components.errors import InputError
from custom_components.models import Model
from custom_components.sites import Cohort, RunFolder
from custom_components.transforms import LoadCased, ToMaskd, ToNetworkGridd
from custom_components.workflows.segment import segmentation
from custom_components.workflows.stages import SHIPPED


def segment_site(
    model: Model,
    cohort: Cohort,
    output_dir: Location,
    method: str = "none",
    redo: bool = False,
    remove_specks: bool | None = None,
    **settings: Any,
) -> RunFolder:
    """Segment the new and changed cases of ``cohort`` into ``output_dir``, as ``inference.yaml`` does.

    Args:
        method: of test-time adaptation, for a 3-D model. ``settings`` are its keywords.
        remove_specks: false keeps the small parts of a mask that the model doubts.

    Returns:
        The run: its ``site`` has the records, and its ``problems`` the refused cases.
    """
    if method == "none" and settings:
        raise InputError(f"segment_site has no setting {next(iter(settings))} with the method none")
    config = {"method": method, "output_scheme": "brats2023", "remove_specks": remove_specks, **settings}
    output = RunFolder(
        "segment_site", {"model": model, "data": cohort}, output_dir, redo=redo, config=config, grows=True
    )
    dataset = Dataset(cohort.cases, Compose([LoadCased(), ToNetworkGridd(model.grid)]))
    if method == "none":
        inferer, template = model.inferer(), None
    else:
        inferer, template = model.adapter(method, **settings), SHIPPED / "vista_tta"
    to_mask = ToMaskd(remove_specks=remove_specks)
    output.execute(lambda: segmentation(output, dataset, inferer, to_mask, template=template, method=method))
    return output
