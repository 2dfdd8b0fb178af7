"""Telling apart the models that have worked on a site. ``run`` is the content of a ``run.json``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from custom_components.files import digest
from custom_components.sites.owned import STORE
from custom_components.sites.settings import deciding
from custom_components.sites.site import Site


def model_name(run: Mapping[str, Any]) -> str:
    """The start of the SHA-256 of the source's weights, and the method that adapts them, if any.

    >>> model_name({"model": {"weights_sha256": "0123456789abcdef"}, "settings": {"method": "vista"}})
    '0123456789ab+vista'
    """
    weights, method = (run["model"].get("weights_sha256") or "unsaved")[:12], run["settings"].get("method", "none")
    return weights if method == "none" else f"{weights}+{method}"


def stream_path(site: Site, run: Mapping[str, Any], rank: int = 0) -> Path:
    """Where process ``rank`` keeps what the run's model, method and settings have learnt of the site."""
    settings = deciding({**run["settings"], "inferer": run["components"].get("inferer")}, grows=True)
    lineage = digest([model_name(run), run["model"].get("stream_sha256"), settings])
    return site.path / STORE / "streams" / f"{lineage}-{rank}.pt"
