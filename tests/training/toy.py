"""A small U-Net that segments 6 mm phantoms, and sites for it."""

import copy
import functools
import io

import torch
from ignite.engine import Events
from monai.networks.nets import UNet

from custom_components.cases import make_phantom
from custom_components.imaging.resampling import z_score
from custom_components.imaging.shifts import SiteShift
from custom_components.metrics import dice
from custom_components.regions import to_regions
from custom_components.training import RegionLoss
from custom_components.training.batches import fit

VOXEL_MM = 6
FAINT = {"weak_enhancement": {"T1c": 0.7}}


def case(seed, site=None, tumour=True):
    """The image (4, X, Y, Z) and its levels."""
    image, levels = (fit(part, (24, 28, 24)) for part in make_phantom(seed, VOXEL_MM, tumour))
    return z_score(SiteShift(site or {})(image, (VOXEL_MM,) * 3, seed)), levels


def trained(norm="batch"):
    return copy.deepcopy(_trained(norm))


@functools.cache
def _trained(norm):
    torch.manual_seed(0)
    network = UNet(3, 4, 3, (8, 8), (1,), kernel_size=1, up_kernel_size=1, num_res_units=1, norm=norm)
    images, levels = map(torch.stack, zip(*map(case, range(100, 102)), strict=True))
    optimizer = torch.optim.Adam(network.parameters(), 0.1, (0.8, 0.9))
    for step in range(80):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 80)
        optimizer.zero_grad()
        RegionLoss()(network(images), levels[:, None]).backward()
        optimizer.step()
    return network.eval()


def mean_dice(segment, cases):
    with torch.no_grad():
        scores = [dice(segment(image[None]) > 0, to_regions(levels[None, None])) for image, levels in cases]
    return torch.cat(scores).mean().item()


class Counted(list):
    """A list that counts how often it is read."""

    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)


class Interruption:
    """A handler that saves the engine after ``epoch`` and acts as Ctrl-C, and on the next run restores it."""

    def __init__(self, epoch=1):
        self.epoch, self.saved, self.iterations = epoch, None, []

    def attach(self, engine):
        if self.saved is None:
            engine.add_event_handler(Events.EPOCH_COMPLETED(once=self.epoch), self._stop)
        else:
            state = torch.load(io.BytesIO(self.saved.getvalue()), weights_only=True)
            engine.add_event_handler(Events.STARTED, lambda: engine.load_state_dict(state))
        engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: self.iterations.append(engine.state.iteration))

    def _stop(self, engine):
        self.saved = io.BytesIO()
        torch.save(engine.state_dict(), self.saved)
        raise KeyboardInterrupt
