"""Bringing an output folder of format 1, which has only ``run.json`` and tables, to a record for each case."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from custom_components.cases import Case
from custom_components.files import file_hash, write_json, write_tensors
from custom_components.metrics.confidence import REVIEW_BELOW
from custom_components.regions import REGIONS
from custom_components.sites.site import Site
from custom_components.sites.streams import model_name, stream_path
from custom_components.tables import read_table


def migrate(site: Site, run: Mapping[str, Any], cases: Sequence[Case]) -> None:
    """Adopt the results of ``run``. Its ``bundle`` is not claimed, so that it is kept when replaced."""
    files = run.get("files", {})
    if "files" not in run:  # It was interrupted, and nothing tells which of its masks someone has edited since.
        for name in site.listing("masks"):
            site.set_aside(name)
    for name, digest in files.items():
        if not name.startswith("bundle/"):
            site.claim(name, digest)
    if "selection.csv" in files and run["data"]["cases"] == len(cases):
        write_json(site.round_file(1, ".json"), {case.name: site.scan_key(case) for case in cases})
    if "cases.csv" not in files:
        return

    names = [name.removeprefix("masks/").removesuffix(".nii.gz") for name in files if name.startswith("masks/")]
    present = {case.name: case for case in cases if case.name in names or case.name in run["problems"]}
    is_unchanged = _cohort_hash(list(present.values())) == run["data"]["sha256"]
    table = site.path / "cases.csv"
    rows = {row["case"]: row for _, row in read_table(table, ["case"])} if table.exists() else {}
    for name in names:
        row, mask = rows.get(name, {}), files[f"masks/{name}.nii.gz"]
        volumes = {region: _number(row.get(f"{region.lower()}_ml")) for region in REGIONS}
        site.save(
            {
                "case": name,
                "scan_key": site.scan_key(present[name]) if is_unchanged else None,
                "generation": 0,
                "status": "ok",
                "notes": [row.get("message", "")],
                "model": model_name(run),
                "mask": mask,
                "output_scheme": run["settings"]["output_scheme"],
                "volumes": {"after": volumes},
                "reliability": _number(row.get("reliability")),
                "region_reliability": {},
                "review": _number(row.get("reliability")) < REVIEW_BELOW,
                "seconds": _number(row.get("seconds")),
            }
        )
    stream = "bundle/state/stream.pt"
    if (site.path / stream).exists() and file_hash(site.path / stream) == files.get(stream):
        state = torch.load(site.path / stream, "cpu", weights_only=True)["state"]
        write_tensors(stream_path(site, run), {"engine": {"steps": 0, "studied": [], "inferer": state}})


def _number(cell: str | None) -> float:
    """A spreadsheet may have saved the table with decimal commas."""
    return float((cell or "0").replace(",", "."))


def _cohort_hash(cases: Sequence[Case]) -> str:
    """Format 1 has one hash for all cases, so it cannot tell which of them changed."""
    whole = hashlib.sha256()
    for case in cases:
        digest = hashlib.sha256(repr((case.name, case.label_scheme, case.problem is None)).encode())
        files = {repr((sequence, source.volume)): source.path for sequence, source in case.images.items()}
        for role, path in (files | ({"label": case.label} if case.label else {})).items():
            digest.update(role.encode())
            with contextlib.suppress(OSError):
                digest.update(file_hash(path).encode())
        whole.update(digest.digest())
    return whole.hexdigest()
