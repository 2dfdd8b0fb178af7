"""Pictures of axial slices, in the radiological convention: the patient's right is on the left."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from custom_components.regions import LEVEL_COLOURS, SEQUENCES

PANEL_PIXELS = (200, 240)
MAX_PICTURES = 600  # in a report, which keeps it quick to open
FULL_DISAGREEMENT = 0.2  # three probabilities cannot have a variance above 2/9
_HEAT = np.array([(0, 0, 0), (120, 28, 109), (237, 105, 37), (252, 255, 164)])
_CAPTIONS = {"before": "Before adaptation", "after": "After adaptation", "truth": "Label"}


def case_figure(
    image: np.ndarray, spacing: Sequence[float], masks: Mapping[str, np.ndarray], maps: Mapping[str, np.ndarray]
) -> tuple[bytes, list[str]]:
    """A strip of panels and their captions, of the slice with the most tumour.

    Args:
        image: (4, X, Y, Z) in standard axes.
        spacing: its voxel sizes.
        masks: levels (X, Y, Z) for some of ``before``, ``after`` and ``truth``.
        maps: values (X, Y, Z) from 0 to 1, by their captions.
    """
    burden = sum(levels.sum(axis=(0, 1), dtype=np.int64) for levels in masks.values())
    index = int(np.argmax(burden)) if np.any(burden) else image.shape[3] // 2
    greys = anatomy(image[..., index])
    captions = _CAPTIONS if "before" in masks else _CAPTIONS | {"after": "Mask"}
    base = next(iter(greys.values()))
    panels = greys | {captions[stage]: overlay(base, levels[..., index]) for stage, levels in masks.items()}
    panels |= {caption: heat(base, values[..., index]) for caption, values in maps.items()}
    return strip(list(panels.values()), spacing), list(panels)


def slice_figure(image: np.ndarray, spacing: Sequence[float], levels: np.ndarray) -> bytes:
    """A strip of T1c, FLAIR and the draft ``levels`` (X, Y) of one slice (4, X, Y)."""
    greys = list(anatomy(image).values())
    return strip([*greys, overlay(greys[0], levels)], spacing)


def anatomy(image: np.ndarray) -> dict[str, np.ndarray]:
    """T1c and FLAIR of one slice (4, X, Y) as grey RGB, by name. T1 and T2 stand in for a missing one."""
    panels = {}
    for names in (("T1c", "T1"), ("FLAIR", "T2")):
        name = next((name for name in names if image[SEQUENCES.index(name)].any()), names[0])
        plane = image[SEQUENCES.index(name)]
        low, high = np.percentile(plane[plane != 0], (0.5, 99.7)) if plane.any() else (0, 1)
        grey = np.clip((plane - low) / max(high - low, 1e-12), 0, 1) * (plane != 0)
        panels[name] = np.repeat(255 * grey[..., None], 3, axis=2)
    return panels


def overlay(base: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.where(levels[..., None] > 0, 0.35 * base + 0.65 * np.array(LEVEL_COLOURS)[levels], base)


def heat(base: np.ndarray, values: np.ndarray) -> np.ndarray:
    """``values`` from 0 to 1 in black, purple, orange and yellow, over the dimmed anatomy."""
    colours = [np.interp(values, np.linspace(0, 1, len(_HEAT)), channel) for channel in _HEAT.T]
    return np.maximum(0.35 * base, np.stack(colours, axis=-1))


def strip(panels: Sequence[np.ndarray], spacing: Sequence[float]) -> bytes:
    """RGB panels (X, Y, 3) side by side, true to their proportions, as WebP."""
    width, height = PANEL_PIXELS
    extent = np.multiply(panels[0].shape[:2], spacing[:2])
    across, down = np.maximum(extent * 0.94 * min(PANEL_PIXELS / extent), 1).astype(int).tolist()
    sheet = Image.new("RGB", (width * len(panels), height))
    for index, panel in enumerate(panels):
        picture = Image.fromarray(panel[::-1, ::-1].transpose(1, 0, 2).astype(np.uint8))
        corner = (index * width + (width - across) // 2, (height - down) // 2)
        sheet.paste(picture.resize((across, down), Image.Resampling.BILINEAR), corner)
    buffer = io.BytesIO()
    sheet.save(buffer, "WEBP", quality=80, method=1)
    return buffer.getvalue()
