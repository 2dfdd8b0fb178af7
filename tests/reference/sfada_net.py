"""SFADA-Net written straight from its equations: a step-by-step scan, channel-first images, MONAI's decoder blocks."""

import re

import torch
from monai.networks.blocks import MLPBlock, UnetrBasicBlock, UnetrUpBlock
from torch import nn
from torch.nn import functional as F


def step_by_step_scan(decay, drive):
    """h[t] = decay[t] · h[t − 1] + drive[t], on (N, L, E)."""
    state, states = torch.zeros_like(drive[:, 0]), []
    for a, b in zip(decay.unbind(1), drive.unbind(1), strict=True):
        state = a * state + b
        states.append(state)
    return torch.stack(states, dim=1)


def independent_gumbel_noise(logits):
    return -torch.empty_like(logits).exponential_().log()


def channels_first(x):
    return x.permute(0, 3, 1, 2).contiguous()


def channels_last(x):
    return x.permute(0, 2, 3, 1).contiguous()


class Separable(nn.Module):
    def __init__(self, d, kernel):
        super().__init__()
        self.depthwise = nn.Conv2d(d, d, kernel, padding="same", groups=d, bias=False)
        self.pointwise = nn.Conv2d(d, d, 1, bias=False)
        self.norm = nn.InstanceNorm2d(d, affine=True)

    def forward(self, x):
        return F.leaky_relu(self.norm(self.pointwise(self.depthwise(x))), 0.1)


class DPMKC(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.direction = nn.Sequential(Separable(d, (3, 1)), Separable(d, (1, 3)))
        self.scale = nn.Sequential(Separable(d, 3), Separable(d, 5))
        self.fuse = nn.Conv2d(2 * d, d, 1)

    def forward(self, x):
        return x + F.leaky_relu(F.instance_norm(self.fuse(torch.cat([self.direction(x), self.scale(x)], 1))))


class Fusion(nn.Module):
    def __init__(self, e):
        super().__init__()
        self.filters = nn.Parameter(torch.ones(e, 1, 3, 3))
        hidden = max(e // 8, 1)
        self.weigh = nn.Sequential(nn.Conv2d(e, hidden, 1), nn.LeakyReLU(), nn.Conv2d(hidden, 4, 1), nn.Sigmoid())

    def forward(self, h):
        w = self.weigh(h)
        w = w / (w.sum(1, keepdim=True) + 1e-6)
        parts = []
        for g, part, kernel in zip((1, 2, 3, 4), h.tensor_split(4, 1), self.filters.tensor_split(4), strict=True):
            padded = F.pad(part, (g, g, g, g), mode="replicate")
            parts.append(w[:, g - 1 : g] * F.conv2d(padded, kernel, dilation=g, groups=len(kernel)))
        return torch.cat(parts, 1)


class Prompt(nn.Module):
    def __init__(self, d, noise):
        super().__init__()
        self.noise = noise
        self.pool = nn.Parameter(torch.zeros(128))
        hidden = max(d // 3, 1)
        self.router = nn.Sequential(nn.Linear(d, hidden), nn.GELU(), nn.Linear(hidden, 128), nn.LogSoftmax(-1))

    def forward(self, tokens):
        logits = self.router(tokens)
        soft = (logits + self.noise(logits) if self.training else logits).softmax(-1)
        hard = torch.zeros_like(soft).scatter_(-1, soft.argmax(-1, keepdim=True), 1.0)
        return (hard - soft.detach() + soft if self.training else hard) @ self.pool[:, None]


class SAPM(nn.Module):
    def __init__(self, d, plain, noise):
        super().__init__()
        e, self.rank, self.plain = 2 * d, -(-d // 16), plain
        self.to_signal = nn.Linear(d, e, bias=False)
        self.to_gate = nn.Linear(d, e, bias=False)
        self.local = nn.Conv2d(e, e, 3, padding=1, groups=e)
        self.to_selection = nn.Linear(e, self.rank + 2, bias=False)
        self.to_step = nn.Linear(self.rank, e)
        self.log_rate = nn.Parameter(torch.zeros(e))
        self.skip = nn.Parameter(torch.ones(e))
        if not plain:
            self.fusion = Fusion(e)
            self.prompt = Prompt(d, noise)
        self.norm = nn.LayerNorm(e)
        self.to_output = nn.Linear(e, d, bias=False)

    def forward(self, x):
        """(N, H, W, d) → (N, H, W, d)."""
        grid, tokens = x.shape[1:3], x.flatten(1, 2)
        u = channels_last(F.silu(self.local(channels_first(self.to_signal(x))))).flatten(1, 2)
        low_rank, b, c = self.to_selection(u).split([self.rank, 1, 1], -1)
        delta = F.softplus(self.to_step(low_rank))
        h = step_by_step_scan(torch.exp(delta * -self.log_rate.exp()), delta * b * u)
        if not self.plain:
            h = channels_last(self.fusion(channels_first(h.unflatten(1, grid)))).flatten(1, 2)
            c = c + self.prompt(tokens)
        y = c * h + self.skip * u
        return self.to_output(self.norm(y) * F.silu(self.to_gate(tokens))).unflatten(1, grid)


class Embedding(nn.Sequential):
    def __init__(self, in_channels, d):
        super().__init__(nn.Conv2d(in_channels, d, 2, stride=2), nn.LayerNorm(d))

    def forward(self, x):
        return self[1](channels_last(self[0](channels_first(x))))


class Merging(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.norm = nn.LayerNorm(4 * d)
        self.reduce = nn.Linear(4 * d, 2 * d, bias=False)

    def forward(self, x):
        return self.reduce(self.norm(torch.cat([x[:, i::2, j::2] for i in (0, 1) for j in (0, 1)], -1)))


class Stage(nn.Module):
    def __init__(self, downsample, d, dpmkc, mamba, noise):
        super().__init__()
        self.downsample = downsample
        self.dpmkc = DPMKC(d) if dpmkc else nn.Identity()
        layers = range(0 if mamba == "none" else 2)
        self.mamba = nn.ModuleList(nn.Sequential(nn.LayerNorm(d), SAPM(d, mamba == "plain", noise)) for _ in layers)
        self.mlp = nn.Sequential(nn.LayerNorm(d), MLPBlock(d, 4 * d))

    def forward(self, x):
        x = channels_last(self.dpmkc(channels_first(self.downsample(x))))
        for layer in self.mamba:
            x = x + layer(x)
        return x, channels_first(self.mlp(x))


class PlainSFADANet(nn.Module):
    """Takes slices whose sides are multiples of 16. ``noise`` draws the Gumbel noise for (N, L, 128) logits."""

    def __init__(
        self, in_channels=4, out_channels=4, width=48, dpmkc=True, mamba="sapm", noise=independent_gumbel_noise
    ):
        super().__init__()
        widths = [width * 2**i for i in range(4)]
        self.stages = nn.ModuleList(
            Stage(Embedding(in_channels, d) if d == width else Merging(d // 2), d, dpmkc, mamba, noise) for d in widths
        )

        def block(d_in, d_out):
            return UnetrBasicBlock(2, d_in, d_out, 3, 1, "instance", res_block=True)

        self.lift = block(in_channels, width)
        self.skips = nn.ModuleList(block(d, 2 * d) for d in widths)
        self.ups = nn.ModuleList(UnetrUpBlock(2, 2 * d, d, 3, 2, "instance", res_block=True) for d in widths[::-1])
        self.refine = block(width, width)
        self.head = nn.Conv2d(width, out_channels, 1)

    def forward(self, x):
        return self.forward_features(x)[0]

    def forward_features(self, image):
        x, maps = channels_last(image), [self.lift(image)]
        for stage, widen in zip(self.stages, self.skips, strict=True):
            x, skip = stage(x)
            maps.append(widen(skip))
        x = maps[-1]
        for up, skip in zip(self.ups, maps[-2::-1], strict=True):
            x = up(x, skip)
        return self.head(self.refine(x)), maps[-1]

    def load_weights(self, state):
        """Take the state dict of a ``SFADANet``, every entry of it."""
        own = self.state_dict()
        self.load_state_dict({plain_name(k): v.reshape(own[plain_name(k)].shape) for k, v in state.items()})
        return self


RENAMES = (
    (r"mlp\.1\.", "mlp.1.linear1."),
    (r"mlp\.3\.", "mlp.1.linear2."),
    (r"\.shortcut\.", ".conv3."),
    (r"\.block\.", ".conv_block."),
    (r"\.upsample\.", ".transp_conv.conv."),
    (r"^(lift|refine|skips\.\d)\.", r"\1.layer."),
    (r"\.(conv\d)\.", r".\1.conv."),
)


def plain_name(name):
    """The name here of a parameter of ``SFADANet``."""
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
