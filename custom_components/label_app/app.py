"""Our MONAI Label app: the chain, with a person annotating in the client."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from custom_components import __version__
from custom_components.annotation.slicer import MARKER
from custom_components.cases import SCHEMES
from custom_components.errors import InputError
from custom_components.files import read_json
from custom_components.label_app.options import read_count
from custom_components.label_app.site import MARKER_VALUE, SCHEME, ServedSite
from custom_components.regions import LEVEL_NAMES, SEQUENCES, sequence_named
from custom_components.sites import Site

_FINAL = "final"
_LABELS = {LEVEL_NAMES[level]: value for value, level in SCHEMES[SCHEME].items()}


class SiteApp(MONAILabelApp):
    """Offers two strategies, the models ``to_correct``, ``draft`` and ``vista_tta``, and the one that it trains.

    That is ``adapted``, or ``sfada_net`` if the chain has a 2-D model.
    """

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.site = ServedSite(read_json(Path(app_dir, "settings.json")))
        self.model_name = "sfada_net" if self.site.settings["slice_bundle"] else "adapted"
        description = "Annotate the slices that Next Sample names, submit the label, and train."
        super().__init__(app_dir, studies, conf, "Brain-tumour site adaptation", description, __version__)
        upgraded = Path(app_dir, "upgraded")
        if not upgraded.exists():  # Release 0.2.0, which had one round, kept labels only in the datastore.
            for name in self.site.slices().keys() & set(self.datastore().get_labeled_images()):
                _submit(self.site, self.datastore(), name, rounds=1)
            upgraded.touch()

    def init_infers(self) -> dict[str, InferTask]:
        site = self.site
        return {  # Slicer runs the first after each Next Sample.
            "to_correct": _Serve(
                site, "The draft, with its slices marked; else the mask", lambda: site.current.path, marks=True
            ),
            self.model_name: _Serve(site, "The mask of the model as adapted so far", lambda: site.current.path),
            "draft": _Serve(site, "The mask on the chosen slices alone", None),
            "vista_tta": _Serve(site, "The mask without any annotation", lambda: site.path / "vista"),
        }

    def init_trainers(self) -> dict[str, TrainTask]:
        return {self.model_name: _Train(self.site)}

    def init_strategies(self) -> dict[str, Strategy]:
        def by_reliability() -> dict[str, dict[str, Any]]:
            chosen, waiting = self.site.slices(), set(self.datastore().get_unlabeled_images())
            return {
                name: {"reliability": value, **chosen.get(name, {"slices": []})}
                for name, value in self.site.reliabilities().items()
                if name in waiting
            }

        return {
            "rugs": _InOrder(self.site, "The case with the most useful slices to annotate", self.site.unfinished),
            "least_reliable": _InOrder(self.site, "The case whose mask is the least reliable", by_reliability),
        }

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        """Slicer loads the file at ``path``, if it can see it. If not, it downloads the datastore's image."""
        sample = super().next_sample(request)
        return sample and _Sample(sample, path=sample["sequences"][sample["sequence"]])

    def on_save_label(self, image_id: str, label_id: str) -> dict[str, Any]:
        """Say at once whether a label can be used, and which of its slices count."""
        datastore = self.datastore()
        try:
            if path := datastore.get_label_uri(label_id, _FINAL):
                _submit(self.site, datastore, image_id)
        except InputError as error:
            datastore.save_label(image_id, path, "unusable", {})
            datastore.remove_label(label_id, _FINAL)
            datastore.refresh()
            raise HTTPException(422, f"The label cannot be trained on, and was set aside: {error}") from error
        return self.site.slices().get(image_id, {"slices": []})


class _Sample(dict):
    """Keeps its ``path`` when MONAI Label adds the facts of the datastore's image."""

    def update(self, facts: Any) -> None:  # type: ignore[override]
        super().update(facts, path=self["path"])


def _submit(site: ServedSite, datastore: Any, name: str, rounds: int | None = None) -> None:
    label_info = datastore.get_label_info(name, _FINAL).get("label_info") or ()
    site.submit(name, Path(datastore.get_label_uri(name, _FINAL)), label_info, rounds)


class _Serve(InferTask):
    """Answers with a mask that the chain has written in the folder ``stage()``, or without one with the draft.

    Args:
        marks: a case with chosen slices gets their draft, with a segment that marks them.
    """

    def __init__(
        self, site: ServedSite, description: str, stage: Callable[[], Path] | None, marks: bool = False
    ) -> None:
        super().__init__(InferType.SEGMENTATION, _LABELS | ({MARKER: MARKER_VALUE} if marks else {}), 3, description)
        self.site, self.stage, self.marks = site, stage, marks

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if (name := Path(request["image"]).name.removesuffix(".nii.gz")) not in self.site.cases:
            raise HTTPException(422, "This app segments the cases of its dataset_dir, and no uploaded image.")
        result = self.site.slices().get(name, {"slices": []}) | {"label_names": self.labels}
        if self.stage is None and not result["slices"]:
            raise HTTPException(422, f"No slice of {name} was chosen.")
        with tempfile.NamedTemporaryFile(suffix=".nii.gz", delete=False) as file:  # MONAI Label removes what it sends
            copy = Path(file.name)
        if self.stage is None or (self.marks and result["slices"]):
            self.site.write_draft(name, copy, self.marks)
        else:
            shutil.copyfile(self.stage() / "masks" / f"{name}.nii.gz", copy)
            record = Site(self.stage()).record(name) or {}
            result |= {"reliability": record["reliability"], "message": "; ".join(filter(None, record["notes"]))}
        return str(copy), result


class _InOrder(Strategy):
    """The first case of a ranking. Asking again passes on to the next, and so round.

    The option ``sequence`` chooses what Slicer loads, and ``same_case`` stays at the last case, to see another.
    """

    def __init__(self, site: ServedSite, description: str, ranking: Callable[[], dict[str, dict[str, Any]]]) -> None:
        super().__init__(description)
        self.site, self.ranking, self.offered = site, ranking, Counter[str]()
        self.last: dict[str, Any] | None = None
        self.shown = SEQUENCES[site.settings["sequence"]]

    def info(self) -> dict[str, Any]:
        choices = sorted(SEQUENCES, key=lambda sequence: sequence != self.shown)
        return super().info() | {"config": {"sequence": choices, "same_case": False}}

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any] | None:
        if (sequence := sequence_named(str(request.get("sequence") or self.shown))) is None:
            raise HTTPException(422, f"sequence is {request['sequence']!r}; choose from {', '.join(SEQUENCES)}.")
        if self.last is None or str(request.get("same_case")).lower() != "true":
            ranking = self.ranking()
            if (name := min(ranking, key=self.offered.__getitem__, default=None)) is None:
                return None
            self.offered[name] += 1
            self.last = {"id": name, **ranking[name]}
        name = self.last["id"]
        files, positions = self.site.sequences(name), self.site.positions(name)
        sequence = sequence if sequence in files else next(iter(files))
        return self.last | {
            "sequence": sequence,
            "sequences": {key: str(file) for key, file in files.items()},
            "slicer_positions": positions,
            # Slicer names the volume after this, and shows that name in the corner of each view.
            "PatientID": f"{name} {sequence}" + (f": correct {'; '.join(positions)}" if positions else ""),
        }


class _Train(TrainTask):
    def __init__(self, site: ServedSite) -> None:
        super().__init__("Adapts the model on the chosen slices of the submitted labels; 0 iterations is the default")
        self.site = site

    def config(self) -> dict[str, Any]:
        return {"max_iterations": self.site.settings["max_iterations"] or 0}

    def stats(self) -> dict[str, Any]:
        return self.site.training.read()

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any]:
        return self.site.adapt(read_count("max_iterations", (self.config() | request)["max_iterations"]))
