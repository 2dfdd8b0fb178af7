"""The picture by which a person checks a case's alignment and brain extraction."""

import io
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.feature import canny

from custom_components.preparation.volume import Grid, Volume

_PANEL_MM = 200  # and pixels
#: Beyond the brain this much is shown: enough to see a tumour that the mask missed, and too little for a face.
_MARGIN_MM = 8
_OUTLINE, _EDGES = (230, 159, 0), (86, 180, 233)
#: Towards the right and the bottom of each picture, and through it: axial and coronal in the radiological convention.
_VIEWS = (
    [[-1, 0, 0], [0, -1, 0], [0, 0, 1]],
    [[-1, 0, 0], [0, 0, -1], [0, 1, 0]],
    [[0, -1, 0], [0, 0, -1], [1, 0, 0]],
)
_OFF_CENTRE_MM = (0, 0, 20)  # the midline shows little tissue


def overview(sequences: Mapping[str, Volume], anchor: str, brain: Volume) -> bytes:
    """A row of three slices for each registered sequence, with the ``brain``'s outline and the ``anchor``'s edges."""
    centre = brain.grid.corners().mean(axis=0)
    columns = []
    for view, offset in zip(_VIEWS, _OFF_CENTRE_MM, strict=True):
        axes = np.transpose(view)
        grid = Grid.around(centre + offset * axes[:, 2], np.array([_PANEL_MM, _PANEL_MM, 1]), 1, axes)
        inside = brain.nearest(grid).voxels[..., 0].T > 0
        shown = ndimage.binary_dilation(inside, iterations=_MARGIN_MM)
        greys = {name: _grey(volume.sampled(grid).voxels[..., 0].T, inside) for name, volume in sequences.items()}
        edges = canny(greys[anchor], 2, 0.8, 0.92, ndimage.binary_erosion(inside, iterations=4), use_quantiles=True)
        panels = []
        for name, grey in greys.items():
            panel = np.repeat(255 * (grey * shown)[..., None], 3, axis=2)
            if name != anchor:
                panel[edges] = _EDGES
            panel[ndimage.binary_dilation(inside) & ~inside] = _OUTLINE
            panels.append(panel)
        columns.append(np.vstack(panels))
    sheet = Image.fromarray(np.hstack(columns).astype(np.uint8))
    for row, name in enumerate(sequences):
        ImageDraw.Draw(sheet).text((3, row * _PANEL_MM + 3), name, "white", font_size=13)
    buffer = io.BytesIO()
    sheet.save(buffer, "WEBP", quality=80, method=1)
    return buffer.getvalue()


def _grey(plane: np.ndarray, inside: np.ndarray) -> np.ndarray:
    low, high = np.percentile(plane[inside], (0.5, 99.7)) if inside.any() else (0, 1)
    return np.clip((plane - low) / max(high - low, 1e-30), 0, 1)
