"""Our MONAI Label app: RUGS chooses, a person annotates, Mean Teacher learns."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask
from monailabel.tasks.infer.bundle import BundleInferTask

from custom_components import __version__
from custom_components.errors import InputError
from custom_components.files import read_json
from custom_components.label_app.site import Site

_FINAL = "final"


class SiteApp(MONAILabelApp):
    """Offers the models ``sfada_net``, ``draft`` and ``vista_tta``, two strategies, and a trainer."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.site = Site(read_json(Path(app_dir, "settings.json")))
        description = "Annotate the slices that Next Sample names, submit the label, and train."
        super().__init__(app_dir, studies, conf, "Brain-tumour site adaptation", description, __version__)

    def init_infers(self) -> dict[str, InferTask]:
        slice_model = _Segment(self.site, self.site.served)
        volume_model = _Segment(self.site, self.site.volume_model)
        return {"sfada_net": slice_model, "draft": _Draft(self.site, slice_model.labels), "vista_tta": volume_model}

    def init_trainers(self) -> dict[str, TrainTask]:
        return {"sfada_net": _MeanTeacher(self.site)}

    def init_strategies(self) -> dict[str, Strategy]:
        def by_reliability() -> dict[str, dict[str, Any]]:
            chosen = self.site.slices()
            ranked = self.site.reliabilities().items()
            return {name: {"reliability": value, **chosen.get(name, {"slices": []})} for name, value in ranked}

        return {
            "rugs": _InOrder("The case with the most useful slices to annotate", self.site.slices),
            "least_reliable": _InOrder("The case whose mask is the least reliable", by_reliability),
        }

    def on_save_label(self, image_id: str, label_id: str) -> dict[str, Any]:
        """Say at once whether a label can be used, and which of its slices count."""
        datastore = self.datastore()
        try:
            if path := datastore.get_label_uri(label_id, _FINAL):
                _submitted(self.site, datastore, image_id)
        except InputError as error:
            datastore.save_label(image_id, path, "unusable", {})
            datastore.remove_label(label_id, _FINAL)
            datastore.refresh()
            raise HTTPException(422, f"The label cannot be trained on, and was set aside: {error}") from error
        return self.site.slices().get(image_id, {"slices": []})


def _submitted(site: Site, datastore: Any, name: str) -> Any:
    label_info = datastore.get_label_info(name, _FINAL).get("label_info") or ()
    return site.read_submitted(name, Path(datastore.get_label_uri(name, _FINAL)), label_info)


def _case_name(site: Site, request: Mapping[str, Any]) -> str:
    if (name := Path(request["image"]).name.removesuffix(".nii.gz")) not in site.cases:
        raise HTTPException(422, "This app segments the cases of its dataset_dir, and no uploaded image.")
    return name


class _Segment(BundleInferTask):
    def __init__(self, site: Site, bundle: Path) -> None:
        super().__init__(str(bundle), {}, load_strict=True)
        self.site, self.bundle_config["allow_missing"] = site, site.settings["allow_missing"]
        self.bundle_config.parse()

    def __call__(self, request: dict[str, Any], callbacks: Any = None) -> tuple[Any, dict[str, Any]]:
        name = _case_name(self.site, request)
        path, result = super().__call__(request | {"case": self.site.cases[name]}, callbacks)
        return path, result | self.site.slices().get(name, {"slices": []})


class _Draft(InferTask):
    def __init__(self, site: Site, labels: dict[str, int]) -> None:
        super().__init__(InferType.SEGMENTATION, labels, 3, "The source model's mask, on the chosen slices alone")
        self.site = site

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if (name := _case_name(self.site, request)) not in (chosen := self.site.slices()):
            raise HTTPException(422, f"No slice of {name} was chosen.")
        with tempfile.NamedTemporaryFile(suffix=".nii.gz", delete=False) as copy:  # MONAI Label removes what it sends
            shutil.copyfile(self.site.path / "selection" / "drafts" / f"{name}.nii.gz", copy.name)
        return copy.name, chosen[name] | {"label_names": self.labels}


class _InOrder(Strategy):
    """The first case without a submitted label. Asking again passes on to the next, and so round."""

    def __init__(self, description: str, ranking: Callable[[], dict[str, dict[str, Any]]]) -> None:
        super().__init__(description)
        self.ranking, self.offered = ranking, Counter[str]()

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any] | None:
        ranking, waiting = self.ranking(), set(datastore.get_unlabeled_images())
        if (name := min(filter(waiting.__contains__, ranking), key=self.offered.__getitem__, default=None)) is None:
            return None
        self.offered[name] += 1
        return {"id": name, **ranking[name]}


class _MeanTeacher(TrainTask):
    def __init__(self, site: Site) -> None:
        super().__init__("Adapts the source model by Mean Teacher, on the chosen slices of the submitted labels")
        self.site = site

    def config(self) -> dict[str, Any]:
        return {"max_iterations": self.site.settings["max_iterations"]}

    def stats(self) -> dict[str, Any]:
        return self.site.progress()

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any]:
        names = [name for name in datastore.get_labeled_images() if name in self.site.slices()]
        labels = {name: _submitted(self.site, datastore, name) for name in names}
        return self.site.adapt(labels, (self.config() | request)["max_iterations"])
