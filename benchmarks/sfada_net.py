"""Time SFADA-Net beside the plain reference, which has a step-by-step scan and MONAI's channel-first blocks.

    python -m benchmarks.sfada_net
    python -m benchmarks.sfada_net --width 12 --batch 16 --volume 78 120 120 --brain 70 80 96

"Same input" rows give both networks the same whole slices. In the other rows the plain network still takes whole
slices, and ours takes what the bundles feed it: the slices that hold brain, on the model's grid.
"""

import argparse

import torch
from torch import Tensor, nn

from benchmarks.timing import seconds
from custom_components.networks import SFADANet
from custom_components.runtime import keep_freed_memory
from tests.reference.sfada_net import PlainSFADANet


def time_inference(network: nn.Module, slices: Tensor, batch: int, repeats: int) -> float:
    @torch.no_grad()
    def segment() -> None:
        for part in slices.split(batch):
            network(part)

    network.eval()
    return seconds(segment, repeats)


def time_training(network: nn.Module, slices: Tensor, repeats: int) -> float:
    labels = torch.randint(4, slices[:, 0].shape, device=slices.device)

    def step() -> None:
        network.zero_grad()
        nn.functional.cross_entropy(network(slices), labels).backward()

    network.train()
    return seconds(step, repeats)


def measure(network: nn.Module, whole: Tensor, fed: Tensor, batch: int, repeats: int) -> dict[str, float]:
    return {
        "inference, one batch, same input": time_inference(network, whole[:batch], batch, repeats),
        "inference, whole case": time_inference(network, fed, batch, 1),
        "training step, same input": time_training(network, whole[:batch], repeats),
        "training step, model's grid": time_training(network, fed[:batch], repeats),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--width", type=int, default=48)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--volume", type=int, nargs=3, default=[155, 224, 224], help="slices, height, width")
    parser.add_argument(
        "--brain", type=int, nargs=3, default=[140, 224, 224], help="what the bundle feeds it, likewise"
    )
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--device", type=torch.device, default="cpu")
    args = parser.parse_args()

    torch.manual_seed(0)
    ours = SFADANet(width=args.width).to(args.device)
    plain = PlainSFADANet(width=args.width).to(args.device).load_weights(ours.state_dict())
    whole = torch.randn(args.volume[0], 4, *args.volume[1:], device=args.device)
    brain = whole[: args.brain[0], :, : args.brain[1], : args.brain[2]]

    before = measure(plain, whole, whole, args.batch, args.repeats)
    keep_freed_memory()  # cannot be undone, so the plain network goes first
    after = measure(ours, whole, brain, args.batch, args.repeats)

    print(f"width {args.width}, batch {args.batch}, {args.device}, {torch.get_num_threads()} threads")
    print(f"{'':34}{'plain (s)':>10}{'ours (s)':>10}{'ratio':>8}")
    for name in before:
        print(f"{name:34}{before[name]:10.3f}{after[name]:10.3f}{before[name] / after[name]:7.2f}×")


if __name__ == "__main__":
    main()
