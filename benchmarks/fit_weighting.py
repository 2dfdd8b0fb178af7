"""Train the networks that tell sequences apart: python -m benchmarks.fit_weighting DATASET_DIR [--steps N]

They learn from the folder's cases and from phantoms, under random changes of contrast, blur, noise and pose.
"""

from pathlib import Path

import fire
import numpy as np
import torch
from torch.nn import functional

from custom_components.cases import find_cases, make_phantom, read_scan
from custom_components.cases.preview import Preview, z_scored
from custom_components.cases.weighting import WEIGHTS, Judges, depth_mask, sample_slices
from custom_components.files import write_tensors
from custom_components.imaging.shifts import SITES, SiteShift
from custom_components.runtime import keep_freed_memory

CASES, PHANTOMS, BAG = 7, 2, 4  # of one batch
KIND_OF_CHANNEL = torch.tensor([0, 0, 1, 2, 3])


def slices_of(image: torch.Tensor, spacing: tuple[float, ...]) -> Preview:
    """Slices of the four sequences, and of a CT that is simulated from them: dark fluid, faintly bright cortex."""
    values, brains = sample_slices(Preview.of(image.numpy(), spacing), per_axis=20)
    fluid = (values[2] - 0.3).clamp(0, 2)
    ct = -0.3 * values[0].clamp(-0.7, 1.5) - fluid
    return Preview(torch.cat([values, z_scored(ct, brains[2])[None]]), torch.cat([brains, brains[2:3]]))


def phantom_slices(seed: int) -> Preview:
    spacing = (2, 3, 4, 6, 5)[seed % 5]
    image = make_phantom(1000 + seed, spacing, tumour=seed % 11 > 0).image
    if seed % 4:
        image = SiteShift([*SITES][seed % len(SITES)])(image, (spacing,) * 3, seed)
    return slices_of(image, (spacing,) * 3)


def augmented(values: torch.Tensor, brains: torch.Tensor) -> Preview:
    """Bags (N, channels, slices, H, W), each channel as another scanner might show it."""
    count, channels, bag, size, _ = values.shape

    def draw(chance: float, low: float, high: float) -> torch.Tensor:
        amounts = torch.empty(count, channels, 1, 1, 1).uniform_(low, high)
        return amounts * (torch.rand_like(amounts) < chance)

    inside, offsets = brains.float(), (torch.arange(size) - torch.arange(size)[:, None]).square()
    rows, columns = ((-offsets / (2 * draw(0.4, 0, 1.3).square() + 1e-3)).exp() for _ in range(2))
    values = torch.cat([values[:, :2] + draw(0.5, -0.5, 0.35)[:, :2] * values[:, 2:3], values[:, 2:]], dim=1) * inside
    values = (rows @ values @ columns) / (rows @ inside @ columns).clamp(min=1e-3)
    values = values - draw(0.3, 0, 0.7) * (values - 0.7).relu()
    values = ((values + 4).clamp(min=0.01) / 4) ** draw(0.6, -0.7, 0.7).exp()
    field = functional.interpolate(torch.randn(count * channels, bag, 4, 4), size, mode="bilinear")
    values = z_scored(values * (draw(0.6, 0, 0.2) * field.view_as(values)).exp(), brains)
    patches = functional.interpolate(torch.randn(count * channels, bag, 6, 6), size, mode="bilinear").view_as(values)
    values = values + (brains & ~depth_mask(brains, 1)) * draw(0.3, 0, 7) * patches.clamp(min=-0.3)  # a loose mask
    values = (values + draw(0.5, 0, 0.7).square() * torch.randn_like(values)) * inside

    for channel in range(2):  # a little out of register
        shifts = [int(step) for step in torch.randint(-1, 2, (2,)) * (torch.rand(()) < 0.25)]
        moved = inside[:, channel].roll(shifts, (-2, -1)) * inside[:, channel] > 0
        values[:, channel] = torch.where(moved, values[:, channel].roll(shifts, (-2, -1)), values[:, channel])

    angles, zooms = torch.rand(count) * 2 * np.pi, torch.empty(count, 1, 1).uniform_(0.85, 1.3)
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros(count)
    turns = torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(count, 2, 3) * zooms
    grid = functional.affine_grid(turns, [count, 1, size, size], align_corners=False)
    if torch.rand(()) < 0.6:  # the rest keep their sharpness
        values, inside = (
            functional.grid_sample(part.flatten(1, 2), grid, "nearest", align_corners=False).view_as(part)
            for part in (values, inside)
        )
    flips = [axis for axis in (3, 4) if torch.rand(()) < 0.5]
    return Preview(values.flip(flips), inside.flip(flips) > 0)


def fit(dataset_dir: str, steps: int = 2500, output: str = str(WEIGHTS), seed: int = 0) -> None:
    torch.manual_seed(seed)
    keep_freed_memory()
    scans = (read_scan(case, accept=True) for case in find_cases(dataset_dir))
    real = [slices_of(scan.image, scan.geometry.spacing) for scan in scans]
    phantoms = [phantom_slices(number) for number in range(135)]
    judges = Judges()
    optimiser = torch.optim.AdamW(judges.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        bags = []
        for pool, count in ((real, CASES), (phantoms, PHANTOMS)):
            for index in torch.randperm(len(pool))[:count]:
                chosen = torch.randperm(pool[index].values.shape[1])[:BAG]
                bags.append([part[:, chosen] for part in pool[index]])
        values, brains = augmented(*map(torch.stack, zip(*bags, strict=True)))
        kinds = judges.kind(values.flatten(0, 1), brains.flatten(0, 1))
        kind_loss = functional.cross_entropy(kinds, KIND_OF_CHANNEL.repeat(len(bags)))
        order_loss = functional.softplus(-judges.enhancement(values[:, :2], brains[:, :2])).mean()
        optimiser.zero_grad()
        (kind_loss + order_loss).backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: kind {kind_loss.item():.3f}, enhancement {order_loss.item():.3f}", flush=True)
    write_tensors(Path(output), judges.state_dict())


if __name__ == "__main__":
    fire.Fire(fit)
