"""What an annotator gets beside the drafts: ITK-SNAP workspaces, and the rows of their page."""

import contextlib
from collections.abc import Sequence
from typing import Any

from custom_components.annotation import SelectedSlice, draft_path
from custom_components.annotation.itksnap import opens_in_place, workspace, workspace_path
from custom_components.annotation.viewers import slicer_position, write_sequence
from custom_components.cases import Case, Scan
from custom_components.cases.reading import read_geometry
from custom_components.errors import CaseRefusedError
from custom_components.files import write_bytes
from custom_components.regions import SEQUENCES
from custom_components.reports.links import links
from custom_components.sites import Site


def write_workspace(site: Site, name: str, scan: Scan, round: int, slices: Sequence[int], scheme: str) -> None:
    """It refers to the scans where they lie, or, if ITK-SNAP cannot use those, to a copy of each sequence."""
    images = {sequence: scan.sources[sequence].path for sequence in SEQUENCES if sequence in scan.sources}
    if not opens_in_place(scan):
        for sequence in images:
            with site.writing(copy := f"workspaces/scans/{name}/{sequence}.nii.gz") as path:
                write_sequence(path, scan, sequence)
            images[sequence] = site.path / copy
    target = workspace_path(site.path, name, round)
    with site.writing(target.relative_to(site.path).as_posix()) as path:
        write_bytes(path, workspace(target, scan, images, draft_path(site.path, name, round), slices, scheme))


def page_rows(site: Site, slices: Sequence[SelectedSlice], cases: Sequence[Case]) -> list[dict[str, Any]]:
    """For each slice: its place in 3D Slicer while its scans are there, its picture if it has one, and its files."""
    grids, named = {}, {item.case for item in slices}
    for case in cases:
        if case.name in named:
            with contextlib.suppress(CaseRefusedError):
                grids[case.name] = site.scan_key(case), read_geometry(case)
    rows = []
    for rank, item in enumerate(slices):
        key, geometry = grids.get(item.case, (None, None))
        picture = site.case_file(item.case, f".{item.slice}.webp")
        files = {"workspace": workspace_path, "draft": draft_path}
        rows.append(
            {"rank": rank, "case": item.case, "slice": item.slice, "round": item.round}
            | {"slicer": slicer_position(geometry, item.slice) if geometry and item.is_of(key) else ""}
            | {"picture": picture if picture.exists() else None}
            | {"files": links(site.path, {text: at(site.path, item.case, item.round) for text, at in files.items()})}
        )
    return rows
