"""Pictures of slices, in the radiological convention: the patient's right is on the left, and so is the nose."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from custom_components.regions import LEVEL_COLOURS, REGIONS, SEQUENCES

MAX_PICTURES = 600  # in a report, which keeps it quick to open
FULL_DISAGREEMENT = 0.2  # three probabilities cannot have a variance above 2/9
#: The axis that each plane cuts.
PLANES = {"axial": 2, "coronal": 1, "sagittal": 0}
_SIDE = 208  # of a panel, in pixels
_HEAT = np.array([(0, 0, 0), (120, 28, 109), (237, 105, 37), (252, 255, 164)])
_CAPTIONS = {"before": "Before adaptation", "truth": "Label"}


def case_figure(
    image: np.ndarray, spacing: Sequence[float], masks: Mapping[str, np.ndarray], maps: Mapping[str, np.ndarray]
) -> tuple[bytes, list[str]]:
    """A sheet of panels, three to a row, and their captions. Each plane's slice is the one with the most tumour.

    T1c and FLAIR each have a row of the three planes, with the mask's outlines. All else follows in the axial plane.

    Args:
        image: (4, X, Y, Z) in standard axes.
        spacing: its voxel sizes.
        masks: levels (X, Y, Z) for ``after``, and perhaps for ``before`` and ``truth``.
        maps: values (X, Y, Z) from 0 to 1, by their captions.
    """
    burden = sum(masks.values())
    extent = np.multiply(image.shape[1:], spacing)
    views = {}
    for plane, axis in PLANES.items():
        profile = np.sum(burden, axis=tuple({0, 1, 2} - {axis}), dtype=np.int32)
        index = int(profile.argmax()) if profile.any() else profile.size // 2
        views[plane] = _View(axis, index, extent * _SIDE / extent.max())
    shown = _shown(image)
    panels = {
        f"{name}, {plane}": _outlined(view.grey(volume), view.levels(masks["after"]))
        for name, volume in shown.items()
        for plane, view in views.items()
    }
    axial = views["axial"]
    base = axial.grey(next(iter(shown.values())))
    panels |= {text: _outlined(base, axial.levels(masks[stage])) for stage, text in _CAPTIONS.items() if stage in masks}
    panels |= {caption: _heat(base, axial.smooth(values)) for caption, values in maps.items()}
    return _sheet(list(panels.values())), list(panels)


def slice_figure(image: np.ndarray, spacing: Sequence[float], levels: np.ndarray) -> bytes:
    """A row of T1c, FLAIR and the outlines of the draft ``levels`` (X, Y), of one axial slice (4, X, Y)."""
    extent = np.multiply(image.shape[1:], spacing[:2])
    view = _View(2, 0, np.append(extent * _SIDE / extent.max(), 1))
    greys = [view.grey(volume) for volume in _shown(image[..., None]).values()]
    return _sheet([*greys, _outlined(greys[0], view.levels(levels[..., None]))])


class _View:
    """One slice of volumes (X, Y, Z), as it is shown. ``pixels`` is how many each of the three axes takes."""

    def __init__(self, axis: int, index: int, pixels: np.ndarray) -> None:
        self.at: tuple[slice | int, ...] = (slice(None),) * axis + (index,)
        across, down = np.maximum(0.92 * np.delete(pixels, axis), 1).astype(int).tolist()
        self.size = across, down

    def smooth(self, volume: np.ndarray) -> np.ndarray:
        return self._resized(volume[self.at].astype(np.float32), Image.Resampling.BILINEAR)

    def levels(self, volume: np.ndarray) -> np.ndarray:
        return self._resized(volume[self.at].astype(np.uint8), Image.Resampling.NEAREST)

    def grey(self, volume: np.ndarray) -> np.ndarray:
        """RGB, windowed to the whole volume's brain. Its brightest stays below white, so that outlines show on it."""
        plane, sample = volume[self.at].astype(np.float32), volume[::3, ::3, ::3]
        low, high = np.percentile(sample[sample != 0], (0.5, 99.9)) if sample.any() else (0, 1)
        grey = 230 * np.clip((plane - low) / max(high - low, 1e-12), 0, 1) * (plane != 0)
        return np.repeat(self._resized(grey.astype(np.uint8), Image.Resampling.BILINEAR)[..., None], 3, axis=2)

    def _resized(self, plane: np.ndarray, resampling: Image.Resampling) -> np.ndarray:
        return np.asarray(Image.fromarray(np.ascontiguousarray(plane[::-1, ::-1].T)).resize(self.size, resampling))


def _shown(image: np.ndarray) -> dict[str, np.ndarray]:
    """T1c and FLAIR, by name. T1 and T2 stand in for a missing one."""
    volumes = dict(zip(SEQUENCES, image, strict=True))
    names = (name if volumes[name].any() else stand_in for name, stand_in in (("T1c", "T1"), ("FLAIR", "T2")))
    return {name: volumes[name] for name in names}


def _outlined(base: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Each region's outline lies just outside it, so that it hides none of it. Inner regions are drawn last."""
    picture = base.copy()
    for level in sorted(REGIONS.values()):
        inside = levels >= level
        picture[ndimage.binary_dilation(inside, iterations=2) & ~inside] = LEVEL_COLOURS[level]
    return picture


def _heat(base: np.ndarray, values: np.ndarray) -> np.ndarray:
    """``values`` from 0 to 1 in black, purple, orange and yellow, over the dimmed anatomy."""
    colours = [np.interp(values, np.linspace(0, 1, len(_HEAT)), channel) for channel in _HEAT.T]
    return np.maximum(0.35 * base, np.stack(colours, axis=-1)).astype(np.uint8)


def _sheet(panels: Sequence[np.ndarray]) -> bytes:
    """As WebP."""
    columns = len(PLANES)
    sheet = Image.new("RGB", (_SIDE * columns, _SIDE * -(-len(panels) // columns)))
    for number, panel in enumerate(panels):
        (row, column), (down, across) = divmod(number, columns), panel.shape[:2]
        sheet.paste(Image.fromarray(panel), (column * _SIDE + (_SIDE - across) // 2, row * _SIDE + (_SIDE - down) // 2))
    buffer = io.BytesIO()
    sheet.save(buffer, "WEBP", quality=65, method=2)
    return buffer.getvalue()
