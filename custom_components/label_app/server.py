"""Starting our MONAI Label app."""

import importlib.util
import logging
import os
import sys
from pathlib import Path
from typing import Any

import filelock

from custom_components.arguments import Count, Location, checked, paths
from custom_components.errors import InputError
from custom_components.files import read_json, write_json, write_text
from custom_components.label_app.site import ServedSite
from custom_components.regions import SEQUENCES, parse_sequence_order
from custom_components.selection.budget import Budget

logger = logging.getLogger(__name__)
_MAIN = """from monailabel.interfaces.app import MONAILabelApp

from custom_components.label_app import app


class App(app.SiteApp, MONAILabelApp):
    pass
"""


@checked
def label(
    dataset_dir: Location,
    output_dir: Location,
    port: Count = 8000,
    budget: Budget = None,
    round: Count | None = None,
    show: str = "T1c",
    max_iterations: Count | None = None,
    slice_bundle: Location | None = None,
    volume_bundle: Any = None,
    sequence_order: str | None = None,
    allow_missing: bool = False,
    accept_cases: Any = None,
    device: str = "auto",
) -> None:
    """Segment, choose the slices to annotate, then serve the cases in MONAI Label, to this computer only.

    Args:
        dataset_dir: the site's scans. Nothing is written there.
        output_dir: holds the selection, the submitted labels and the adapted model. Give it again to continue.
        port: on 127.0.0.1.
        budget: a fraction of the slices that hold brain, or a count; by default one from each of up to 24 cases.
        round: set to the next round's number to choose more slices.
        show: the sequence that the client displays, unless it asks for another.
        max_iterations: of training, unless the client sets it.
        slice_bundle: a 2-D model's bundle folder, to adapt that by Mean Teacher instead.
        volume_bundle: the 3-D model: a bundle, an nnU-Net results folder, or a list of them.
        sequence_order: the sequences in 4-D or _0000 files.
        allow_missing: use a case that lacks one sequence, if the models support that.
        accept_cases: cases to flag, not refuse, if their scans look wrong: names, or all.
        device: auto, cpu, cuda or cuda:N.
    """
    if importlib.util.find_spec("monailabel") is None:
        raise InputError("MONAI Label is not installed in this environment; see docs/monai-label.md")
    places = {"dataset_dir": dataset_dir, "output_dir": output_dir, "slice_bundle": slice_bundle}
    settings: dict[str, Any] = {key: path and str(Path(path).resolve()) for key, path in places.items()}
    models = [str(path.resolve()) for path in paths("volume_bundle", volume_bundle)]
    settings["volume_bundle"] = models[0] if len(models) == 1 else models or None
    options = {"budget": budget, "max_iterations": max_iterations, "allow_missing": allow_missing, "device": device}
    options |= {"round": round, "accept_cases": accept_cases}
    shown = SEQUENCES.index(parse_sequence_order(show, "show")[0])
    site = ServedSite({**settings, **options, "sequence_order": sequence_order, "sequence": shown})
    _check_free(site)
    try:
        with filelock.FileLock(site.path / ".server.lock", blocking=False):
            write_json(site.path / "app" / "settings.json", site.settings)
            write_text(site.path / "app" / "main.py", _MAIN)
            for name, reason in site.prepare().items():
                logger.warning("%s is left out: %s", name, reason)
            logger.info("Starting MONAI Label at http://127.0.0.1:%d", port)
            _serve(site, port)
    except filelock.Timeout:
        raise InputError(f"another run is using output_dir {site.path}") from None


def _serve(site: ServedSite, port: int) -> None:
    from monailabel.config import settings
    from monailabel.main import Main

    # By default any web page may read from the server. The setting cannot stay, as MONAI Label fails to pass it on.
    settings.MONAI_LABEL_CORS_ORIGINS = [f"http://127.0.0.1:{port}"]
    importlib.import_module("monailabel.app")
    settings.MONAI_LABEL_CORS_ORIGINS = []
    packages = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, packages))  # Train runs in a process of its own
    places = ["--app", str(site.path / "app"), "--studies", str(site.studies)]
    sys.argv[1:] = ["start_server", *places, "--host", "127.0.0.1", "--port", str(port)]
    Main().run()


def _check_free(site: ServedSite) -> None:
    """The folder must be new, or this command's for the same scans."""
    record = site.path / "app" / "settings.json"
    if record.exists():
        earlier = read_json(record)
        if earlier["dataset_dir"] != site.settings["dataset_dir"]:
            raise InputError(f"output_dir {site.path} was started with the dataset_dir {earlier['dataset_dir']}")
    elif any(site.path.glob("[!.]*")):
        raise InputError(f"output_dir {site.path} already holds other files; choose a new folder")
    site.path.mkdir(parents=True, exist_ok=True)
