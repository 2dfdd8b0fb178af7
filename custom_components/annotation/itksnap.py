"""ITK-SNAP's workspace: one file that opens a case's sequences, its draft and the labels' names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from custom_components.annotation.drafts import draft_path, labels_of
from custom_components.annotation.viewers import itksnap_number
from custom_components.cases import Scan

#: The release date of ITK-SNAP 3.6, which has everything that is written here.
_VERSION = 20170401
#: ITK-SNAP may orient an Analyze file otherwise than we do.
_SHOWN_ALIKE = re.compile(r"\.(nii(\.gz)?|nrrd|nhdr|mha|mhd)$", re.IGNORECASE)


def workspace_path(folder: Path, case: str, round: int = 1) -> Path:
    """Where the workspace of a case's draft is, in the selection ``folder``."""
    draft = draft_path(folder, case, round).relative_to(folder / "drafts")
    return folder / "workspaces" / draft.with_name(draft.name.removesuffix(".nii.gz") + ".itksnap")


def opens_in_place(scan: Scan) -> bool:
    """Whether ITK-SNAP can lay a draft over the scan's own files. It takes a 4-D file for a time series."""
    return "T1c" in scan.sources and all(
        source.volume is None and _SHOWN_ALIKE.search(source.path.name) for source in scan.sources.values()
    )


def workspace(
    path: Path, scan: Scan, images: Mapping[str, Path], draft: Path, slices: Sequence[int], scheme: str
) -> bytes:
    """The content of the workspace file ``path``.

    The format holds no cursor. So each of the ``slices`` is named in the layers' titles and has a text annotation, to
    which ITK-SNAP's *next annotation* button leads.

    Args:
        images: a 3-D file for each sequence. T1c, or else the first, is the main image and must be on the draft's grid.
    """
    geometry, slices = scan.geometry, sorted(slices)
    numbers = ", ".join(str(itksnap_number(index)) for index in slices)
    main, *others = sorted(images, key=lambda sequence: sequence != "T1c")
    labels = [
        {"Index": value, "Label": name, "Color": colour, "Alpha": 255, "Flags": (1, 1)}
        for value, name, colour in labels_of(scheme)[1:]
    ]
    settings = {
        "Files": {"Grey": {"Dimensions": geometry.header.get_data_shape()[:3]}},  # or the rest is ignored
        "IRIS": {
            "SliceViewLayerLayout": "Stacked",
            "LabelState": {"DrawingLabel": labels[0]["Index"], "CoverageMode": "OverAll", "SegmentationAlpha": 0.3},
            "LabelTable": {"NumberOfElements": len(labels), **_numbered("Element[{}]", labels)},
        },
    }
    layers = [
        _layer(images[main], "MainRole", f"{main}: correct axial slice {numbers}") | {"ProjectMetaData": settings},
        *(_layer(images[sequence], "OverlayRole", sequence) for sequence in others),
        _layer(draft, "SegmentationRole", f"Draft of slice {numbers}"),
    ]
    notes = [_landmark(scan, index) for index in slices]
    registry = {
        "SaveLocation": path.resolve().parent.as_posix(),
        "Version": _VERSION,
        "Annotations": {
            "Format": "ITK-SNAP Annotation File",
            "FormatDate": 20150624,
            "Annotations": {"ArraySize": len(notes), **_numbered("Element[{}]", notes)},
        },
        "Layers": _numbered("Layer[{:03d}]", layers),
    }
    root = _fill(ElementTree.Element("registry"), registry)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


def _layer(file: Path, role: str, title: str) -> dict[str, Any]:
    place = file.parent.resolve() / file.name  # A link's own name tells the format.
    return {"AbsolutePath": place.as_posix(), "Role": role, "LayerMetaData": {"CustomNickName": title, "Sticky": 0}}


def _landmark(scan: Scan, index: int) -> dict[str, Any]:
    """At the front of the brain, where it hides nothing. Positions are in the file's voxels, from their corners."""
    geometry = scan.geometry
    standard = [(scan.box[0].start + scan.box[0].stop) // 2, scan.box[1].stop - 1, geometry.axial_index(index), 1]
    voxel = np.linalg.solve(geometry.file_affine, geometry.affine @ standard)[:3].round()
    return {
        "Type": "LandmarkAnnotation",
        "Text": f"Correct this slice ({itksnap_number(index)})",
        "Plane": geometry.axial_axis,
        "Pos": tuple((voxel + 0.5).tolist()),
        "Offset": (20, 0),
        "Color": (1, 1, 0),
    }


def _numbered(key: str, items: Sequence[Any]) -> dict[str, Any]:
    return {key.format(number): item for number, item in enumerate(items)}


def _fill(element: ElementTree.Element, content: Mapping[str, Any]) -> ElementTree.Element:
    """A folder lists its entries, and then its folders."""
    for key, value in sorted(content.items(), key=lambda item: isinstance(item[1], Mapping)):
        if isinstance(value, Mapping):
            _fill(ElementTree.SubElement(element, "folder", key=key), value)
        else:
            text = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
            ElementTree.SubElement(element, "entry", key=key, value=text)
    return element
