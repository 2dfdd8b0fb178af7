"""How far apart the anatomy of two sequences lies, whatever their contrasts.

Edges are compared by direction, without their sign: the squared product of normalised gradients. Written as a sum
over five tensor components, that is a correlation, which Fourier transforms give for every shift at once. Each octant
of the brain finds its own shift, so that a rotation shows too. The brain's outline is left out, because one mask is
often applied to all sequences, registered or not.
"""

import itertools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch

from custom_components.cases.preview import PREVIEW_MM, Preview, blurred, eroded


class Match(NamedTuple):
    """Two sequences compared.

    Attributes:
        mm: the root mean square displacement under the rigid motion that fits the octants' shifts.
        likeness: the correlation of the edges at those shifts. It falls with noise, and near to 0 for two brains.
    """

    mm: float
    likeness: float


def match_pairs(preview: Preview) -> dict[tuple[int, int], Match]:
    """The match of each pair of channels that have edges in common."""
    edges = _octants(_edge_tensors(preview))
    size, energies = edges.shape[-3:], torch.linalg.vector_norm(edges.flatten(2), dim=2).numpy()
    spectra = torch.fft.rfftn(edges, dim=(-3, -2, -1))
    conjugates = spectra[1:].conj_physical()
    centres = np.array([*itertools.product((-0.4, 0.4), repeat=3)]) * size * PREVIEW_MM
    matches = {}
    for first, second in itertools.combinations(range(len(edges)), 2):
        weights = energies[first] * energies[second]
        if weights.any():
            product = spectra[first, :, 0] * conjugates[second - 1, :, 0]
            for component in range(1, spectra.shape[2]):
                product.addcmul_(spectra[first, :, component], conjugates[second - 1, :, component])
            correlations = torch.fft.irfftn(product, size, dim=(-3, -2, -1)).numpy()
            heights, shifts = _peaks(correlations)
            mm = _rigid_distance(centres, shifts * PREVIEW_MM, heights.clip(min=1e-6))
            matches[first, second] = Match(mm, float(heights.sum() / weights.sum()))
    return matches


def mirrored_likeness(preview: Preview, group: Collection[int]) -> float:
    """The best likeness between the channels of ``group`` and the others, once it is flipped from left to right."""
    values, brains = (
        torch.stack([volume.flip(0) if channel in group else volume for channel, volume in enumerate(part)])
        for part in preview
    )
    matches = match_pairs(Preview(values, brains)).items()
    return max((match.likeness for (one, other), match in matches if (one in group) != (other in group)), default=0)


def coherences(preview: Preview) -> np.ndarray:
    """The correlations (C, C) of the channels' detail, from neighbouring voxels, so that white noise does not count."""
    detail = _detail(preview, 5).reshape(len(preview.values), -1)
    _, rows, columns = preview.values.shape[1:]
    products = np.sum([detail[:, step:] @ detail[:, :-step].T for step in (1, columns, rows * columns)], axis=0)
    scales = np.sqrt(np.diag(products).clip(min=1e-12))
    return (products + products.T) / (2 * scales * scales[:, None])


def explained_share(preview: Preview, group: Collection[int]) -> float:
    """The largest share of a channel's detail that those on the other side of ``group`` explain. Noise matters little.

    The detail is regressed on theirs, with slopes that depend on their brightness.
    """
    inside = eroded(preview.shared)
    detail, values = (blurred(part, 2)[:, inside][:, ::5] for part in (_detail(preview, 6), preview.values.numpy()))
    shares = [0.0]
    for channel, target in enumerate(detail):
        others = [other for other in range(len(detail)) if (other in group) != (channel in group)]
        if len(others) > 1 and target.size > 100:
            factors = [np.ones_like(target), *values[others]]
            design = np.stack([*factors, *(factor * row for factor in factors for row in detail[others])], axis=1)
            residual = target - design @ np.linalg.lstsq(design, target, rcond=None)[0]
            shares.append(float(1 - residual.var() / max(target.var(), 1e-12)))
    return max(shares)


def _detail(preview: Preview, sigma_mm: float) -> np.ndarray:
    """The values less their blur, inside the brain that all channels share."""
    shared = preview.shared
    values = preview.values.numpy() * shared
    return (values - blurred(values, sigma_mm) / blurred(shared, sigma_mm).clip(min=1e-3)) * eroded(shared)


def _edge_tensors(preview: Preview) -> torch.Tensor:
    """(C, 5, X, Y, Z): the traceless part of g gᵀ, for gradients g whose length is 1 at a strong edge."""
    inner = slice(1, -1)
    gradients = []
    for axis in range(3):
        ahead, behind = (
            (slice(None), *(part if other == axis else inner for other in range(3)))
            for part in (slice(2, None), slice(None, -2))
        )
        gradients.append(preview.values[ahead] - preview.values[behind])
    inside = torch.from_numpy(eroded(eroded(preview.brains.numpy())))[:, inner, inner, inner]
    x, y, z = gradients
    xx, yy, zz = x * x, y * y, z * z
    squares, weight = xx + yy + zz, inside.float()
    typical = (squares * weight).sum((1, 2, 3), keepdim=True) / weight.sum((1, 2, 3), keepdim=True).clamp(min=1)
    weight /= squares + typical / 2 + 1e-12
    parts = [x * y, x * z, y * z, (xx - yy) / 2, (3 * zz - squares) / 12**0.5]
    return torch.stack(parts, dim=1).mul_(weight[:, None])


def _octants(fields: torch.Tensor) -> torch.Tensor:
    """(C, F, X, Y, Z) to (C, 8, F, about X / 2, ...), in sizes that are quick to transform."""
    halves = [-(-size // 8) * 4 for size in fields.shape[2:]]
    margins = [2 * half - size for half, size in zip(halves, fields.shape[2:], strict=True)]
    padded = torch.nn.functional.pad(fields, [side for m in margins[::-1] for side in (m // 2, m - m // 2)])
    split = padded.view(*fields.shape[:2], 2, halves[0], 2, halves[1], 2, halves[2])
    return split.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(1, 3)


def _peaks(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each octant, its highest peak's height above the mean, and its shift in voxels, from parabolas."""
    octants, sizes = np.arange(len(correlations)), np.array(correlations.shape[1:])
    flat = correlations.reshape(len(octants), -1)
    tops = np.column_stack(np.unravel_index(flat.argmax(axis=1), correlations.shape[1:]))
    at = correlations[octants, *tops.T]
    before, after = (
        np.column_stack([correlations[octants, *((tops + step) % sizes).T] for step in sign * np.eye(3, dtype=int)])
        for sign in (-1, 1)
    )
    fractions = (after - before) / (2 * (2 * at[:, None] - before - after)).clip(min=1e-12)
    return at - flat.mean(axis=1), (tops + sizes // 2) % sizes - sizes // 2 + fractions


def _rigid_distance(centres: np.ndarray, shifts: np.ndarray, weights: np.ndarray) -> float:
    """Fit shift = t + ω × centre, with less and less weight on the octants that disagree."""
    turns = np.cross(np.eye(3), centres[:, None]).swapaxes(1, 2)
    design = np.concatenate([np.broadcast_to(np.eye(3), turns.shape), turns], axis=2)
    fitted = np.median(shifts, axis=0)
    for _ in range(4):
        trust = np.sqrt(weights / (1 + np.square(shifts - fitted).sum(axis=1) / PREVIEW_MM**2) ** 2)[:, None]
        motion = np.linalg.lstsq((design * trust[..., None]).reshape(-1, 6), (shifts * trust).ravel(), rcond=1e-4)[0]
        fitted = design @ motion
    return float(np.sqrt(np.average(np.square(fitted).sum(axis=1), weights=weights)))
