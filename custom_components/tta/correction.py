"""Correcting each sequence's noise and bias field, as far as they exceed those of the source's scans.

Most of 36 BraTS 2018 cases at 2 mm lie below the ``USUAL`` levels, where nothing changes.
"""

import math

import torch

from custom_components.imaging.resampling import axis_weights, resample
from custom_components.tta.ugps import dilate

USUAL_NOISE = 0.35  # its deviation, as a share of the brain's; filtering less noise than this blurs more than it helps
USUAL_BIAS = (0.55, 0.58, 0.38, 0.33)  # for each sequence, the strength that `log_bias_field` gives
USUAL_ECHO = 0.16  # about what `echo_level` gives for ghosts with a quarter of the signal; anatomy gives 0.02
_COARSE_MM, _FIELD_MM, _TUMOUR_MARGIN_MM, _NEAREST_GHOST_MM = 4, 18, 4, 14


def correct(image: torch.Tensor, tumour: torch.Tensor, voxel_mm: float) -> torch.Tensor:
    """Correct ``image`` (1, 4, X, Y, Z), given where it probably has ``tumour`` (X, Y, Z).

    The background, the value in the first corner, stays as it is, and so do the brain's mean and deviation.
    """
    stride = max(1, round(_COARSE_MM / voxel_mm))
    coarse = (slice(stride // 2, None, stride),) * 3
    near_tumour = dilate(tumour[coarse], 2 * round(_TUMOUR_MARGIN_MM / (stride * voxel_mm)) + 1)
    corrected = image
    for index, original in enumerate(image[0]):
        background = original[0, 0, 0]
        brain = original[coarse] != background
        if (healthy := brain & ~near_tumour).sum() < 100:
            continue
        deviation, volume = original[coarse][brain].std(), original
        noise = noise_level(volume, background, stride)
        usual = USUAL_NOISE * deviation
        if noise > usual:
            volume = denoise(volume, original != background, noise**2 - usual**2)

        tissue = volume[coarse][brain]
        floor = torch.minimum(tissue.min(), tissue.mean() - 2 * deviation)  # stands in for the zero that z-scoring lost
        field, bias = log_bias_field(volume[coarse] - floor, healthy, _FIELD_MM / (stride * voxel_mm))
        weight = (4 * bias / USUAL_BIAS[index] - 4).clamp(0, 1)
        if weight > 0 and echo_level(original, voxel_mm) <= USUAL_ECHO:  # Ghosts shade the brain as a field would.
            enlarge = [
                axis_weights(small, large, 1 / stride) for small, large in zip(field.shape, volume.shape, strict=True)
            ]
            volume = (volume - floor) * resample(-weight * field, enlarge).exp_() + floor

        if volume is not original:
            corrected = image.clone() if corrected is image else corrected
            corrected[0, index] = _match_moments(volume, original, original != background)
    return corrected


def noise_level(volume: torch.Tensor, background: torch.Tensor, stride: int = 2) -> torch.Tensor:
    """White noise's deviation: median |d| / 0.6745 of the finest diagonal Haar details d, every ``stride`` voxels."""
    blocks = volume.unfold(0, 2, stride).unfold(1, 2, stride).unfold(2, 2, stride).reshape(-1, 8)
    details = blocks[(blocks != background).all(dim=1)] @ volume.new_tensor([1, -1, -1, 1, -1, 1, 1, -1])
    return details.abs().median().nan_to_num() / (0.6745 * math.sqrt(8))


def echo_level(volume: torch.Tensor, voxel_mm: float) -> float:
    """How strongly ``volume`` (X, Y, Z) repeats along an axis, as it does under ghosting.

    It is the highest autocorrelation of the brain's edges, at a distance beyond that of blur and ringing.
    """
    background, stride = volume[0, 0, 0], max(1, round(_COARSE_MM / voxel_mm))
    nearest, level = math.ceil(_NEAREST_GHOST_MM / voxel_mm), 0.0
    for axis, size in enumerate(volume.shape):
        lines = volume.movedim(axis, -1)[::stride, ::stride].flatten(end_dim=1)
        brain = lines != background
        edges = lines.diff() * (brain[:, 1:] & brain[:, :-1])
        correlation = torch.fft.irfft(torch.fft.rfft(edges, 2 * size).abs().square().sum(dim=0))
        if nearest < size and correlation[0] > 0:
            level = max(level, float(correlation[nearest:size].max() / correlation[0]))
    return level


def denoise(volume: torch.Tensor, brain: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
    """A local Wiener filter: shrink the fine detail by the share of its local variance that is noise."""
    volume, weights = volume.contiguous(), brain.to(volume.dtype).contiguous()
    mean = _local_mean(volume, weights, 1.0)
    detail = volume - mean
    return mean + detail * (1 - variance / _local_mean(detail.square(), weights, 1.5).clamp(min=1e-12)).clamp(min=0)


def log_bias_field(signal: torch.Tensor, healthy: torch.Tensor, width: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The smooth part of ln ``signal`` over ``healthy`` tissue, with mean zero there. ``width`` is a Gaussian's σ.

    Each pass adds the smoothed residual, and gives little weight to outliers such as fluid and vessels.

    Returns:
        The field, and its strength: its deviation over that of the rest. Another contrast scales both alike.
    """
    logs = (signal / signal[healthy].median().clamp(min=1e-12)).clamp(0.05, 20).log()
    field = _local_mean(logs, healthy.to(logs.dtype), width)
    for _ in range(3):
        residual = logs - field
        field = field + _local_mean(residual, healthy / (1 + (residual / 0.2).square()), width)
    return field - field[healthy].mean(), field[healthy].std() / (logs - field)[healthy].std()


def _local_mean(volume: torch.Tensor, weights: torch.Tensor, width: float) -> torch.Tensor:
    offsets = (torch.arange(size)[:, None] - torch.arange(size) for size in volume.shape)
    kernels = [torch.exp(-0.5 * (offset / width).square()) * (offset.abs() <= 4 * width) for offset in offsets]
    total, weight = resample(torch.stack([volume * weights, weights]), kernels)
    return total / weight.clamp(min=1e-6)


def _match_moments(volume: torch.Tensor, original: torch.Tensor, brain: torch.Tensor) -> torch.Tensor:
    (deviation, mean), (old_deviation, old_mean) = (torch.std_mean(part[brain]) for part in (volume, original))
    return torch.where(brain, (volume - mean) * (old_deviation / deviation) + old_mean, original)
