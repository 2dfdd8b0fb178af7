"""VISTA as published, written the plain way: full FFTs, a full sort, a dense max-pool and one summed loss."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


def nested(p):
    et = p[:, 0]
    tc = torch.maximum(p[:, 1], et)
    return torch.stack([et, tc, torch.maximum(p[:, 2], tc)], dim=1)


def lfccs(x, pair, ratio=0.1):
    axes = (-3, -2, -1)
    spectrum = torch.fft.fftshift(torch.fft.fftn(x, dim=axes), dim=axes)
    amplitude, phase = spectrum.abs(), spectrum.angle()
    box = []
    for n in x.shape[2:]:
        s = max(1, round(ratio * n))
        box.append(slice(n // 2 - s // 2, n // 2 - s // 2 + s))
    a, b = pair
    swapped = amplitude.clone()
    swapped[0, a][tuple(box)] = amplitude[0, b][tuple(box)]
    swapped[0, b][tuple(box)] = amplitude[0, a][tuple(box)]
    return torch.fft.ifftn(torch.fft.ifftshift(swapped * torch.exp(1j * phase), dim=axes), dim=axes).real


def ugps_mask(p, size, quantile=0.95):
    entropy = -(torch.xlogy(p, p) + torch.xlogy(1 - p, 1 - p)).mean(dim=1, keepdim=True)
    mask = entropy >= torch.quantile(entropy, quantile)
    return F.max_pool3d(mask.float(), size, stride=1, padding=size // 2)[0, 0] > 0


def ugps(x, mask, pair):
    a, b = pair
    view = x.clone()
    view[0, a][mask] = x[0, b][mask]
    view[0, b][mask] = x[0, a][mask]
    return view


class PlainVista:
    def __init__(self, network, dilation=15, steps=10, learning_rate=1e-4, variance_threshold=0.05, seed=0, off=()):
        self.student, self.teacher = copy.deepcopy(network).eval(), copy.deepcopy(network).eval()
        self.student.requires_grad_(False)
        self.norms = [layer for layer in self.student.modules() if isinstance(layer, nn.BatchNorm3d)]
        trained = [parameter.requires_grad_() for layer in self.norms for parameter in layer.parameters()]
        self.optimizer = torch.optim.Adam(trained, lr=learning_rate, betas=(0.9, 0.9999))
        self.dilation, self.steps, self.threshold, self.off = dilation, steps, variance_threshold, off
        self.seed, self.cases = seed, 0

    def __call__(self, x):
        rng = np.random.default_rng([self.seed, self.cases])
        self.cases += 1
        self.trace = [self.step(x, rng) for _ in range(self.steps)]
        with torch.no_grad():
            return self.teacher(x)

    def step(self, x, rng):
        pairs = [rng.choice(4, 2, replace=False) for _ in range(2)]
        with torch.no_grad():
            anchor = nested(torch.sigmoid(self.teacher(x)))
            mask = ugps_mask(anchor, self.dilation)
            views = {"lfccs": lfccs(x, pairs[0]), "ugps": ugps(x, mask, pairs[1])}
            views = [view for name, view in views.items() if name not in self.off]
            opinions = [anchor] + [nested(torch.sigmoid(self.teacher(view))) for view in views]
            variance = torch.stack(opinions).var(dim=0, correction=0)
        stable = variance <= (1 if "variance_gate" in self.off else self.threshold)
        positive, negative = stable & (anchor >= 0.95), stable & (anchor <= 0.05)

        self.student.train()
        logits = self.student(x)
        self.student.eval()
        pseudo_label = consistency = torch.zeros((), dtype=x.dtype, device=x.device)
        if "pseudo_label_loss" not in self.off:
            total = F.softplus(-logits[positive]).sum() + 0.1 * F.softplus(logits[negative]).sum()
            pseudo_label = total / max(int(positive.sum()) + 0.1 * int(negative.sum()), 1e-12)
        if "consistency_loss" not in self.off and views:
            consistency = sum(F.binary_cross_entropy_with_logits(self.student(v), anchor) for v in views) / len(views)
        self.optimizer.zero_grad()
        (pseudo_label + consistency).backward()
        self.optimizer.step()

        with torch.no_grad():
            for slow, fast in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
                slow.copy_(0.99 * slow + 0.01 * fast)
            for slow, fast in zip(self.teacher.buffers(), self.student.buffers(), strict=True):
                slow.copy_(fast)
        return {
            "views": views,
            "mask": mask,
            "kept": positive | negative,
            "variance": variance,
            "losses": {"pseudo_label": pseudo_label.item(), "consistency": consistency.item()},
        }
