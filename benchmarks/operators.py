"""Count, without a GPU, what a step would ask of one. These are counts, not times.

    python -m benchmarks.operators [--only Teacher] [--detail 12]

The steps run on torch's meta device, which takes our code's GPU branches and computes nothing. That device has no
autocast, so ``_CudaRules`` imitates CUDA's, and the layouts that its convolution and group norm work in.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import fire
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.vista import PAPER, paper_network
from custom_components import runtime
from custom_components.networks import SFADANet
from custom_components.training import ClassLoss, MeanTeacher
from custom_components.tta import VistaPaper

_META = torch.device("meta")
_CONVOLUTIONS = {"conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d"}
_IN_BFLOAT16 = {*_CONVOLUTIONS, "linear", "matmul", "__matmul__"}
_IN_FLOAT32 = {"group_norm", "layer_norm", "softplus", "exp", "log", "pow", "rsqrt"}
_TO_FLOAT32 = {"softmax", "sum"}
_COPIES = {"_to_copy", "clone", "copy_"}
_NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}


class _CudaRules(TorchFunctionMode):
    is_mixed = False

    @contextlib.contextmanager
    def autocast(self, device: str, dtype: Any = None, enabled: bool = True, **_: Any) -> Iterator[None]:
        before, self.is_mixed = self.is_mixed, enabled
        yield
        self.is_mixed = before

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if self.is_mixed and name in _IN_BFLOAT16 | _IN_FLOAT32:
            dtype = torch.bfloat16 if name in _IN_BFLOAT16 else torch.float32
            args = tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, args)
        if self.is_mixed and name in _TO_FLOAT32:
            kwargs = {"dtype": torch.float32} | kwargs
        return function(*args, **kwargs)


class _Counter(TorchDispatchMode):
    """A *wait* is a value that the host reads, or a blocking transfer to the device."""

    def __init__(self) -> None:
        super().__init__()
        self.calls, self.traffic = collections.Counter[str](), collections.Counter[str]()
        self.waits = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.overloadpacket.__name__, kwargs or {}
        inputs = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        if name == "_local_scalar_dense" and inputs[0].is_meta:
            self.waits += 1
            return 1
        if name == "_to_copy" and inputs[0].is_meta and kwargs.get("device", _META) != _META:
            self.waits += 1
            return torch.ones(inputs[0].shape, dtype=kwargs.get("dtype") or inputs[0].dtype)
        result = function(*args, **kwargs)
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor) and leaf.is_meta]
        if function.is_view or name in _NO_KERNEL or not (outputs or any(x.is_meta for x in inputs)):
            return result
        if name in ("_to_copy", "index") and any(x.is_cpu for x in inputs):
            self.waits += not kwargs.get("non_blocking")
        self._count(name, *inputs, *outputs)
        if name.startswith("convolution"):
            return self._channels_last(inputs[: 3 if name.endswith("backward") else 2], result)
        return result

    def _count(self, name: str, *tensors: torch.Tensor) -> None:
        self.calls[name] += 1
        self.traffic[name] += sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in tensors)

    def _channels_last(self, inputs: list[torch.Tensor], result: Any) -> Any:
        """cuDNN copies what is in another layout."""
        for maps in inputs:
            if runtime.channels_last(maps) is not maps:
                self._count("clone", maps, maps)
        return tree_map_only(torch.Tensor, runtime.channels_last, result)


def _vista_paper() -> Callable[[], Any]:
    network, image = paper_network().to(_META), torch.empty(1, 4, *PAPER["size"], device=_META)
    adapter = VistaPaper()
    adapter.bind(network)
    adapter.optimizer.param_groups[0]["foreach"] = True  # as on a GPU
    adapter.unadapted(image)
    return lambda: adapter.predict(image, network)


def _sfada_net() -> Callable[[], Any]:
    network, images = runtime.channels_last(SFADANet().to(_META)), torch.empty(16, 4, 224, 224, device=_META)
    levels = torch.empty(16, 1, 224, 224, dtype=torch.uint8, device=_META)
    return lambda: ClassLoss()(runtime.forward(network, images), levels).backward()


def _mean_teacher() -> Callable[[], Any]:
    network, images = SFADANet(width=12).to(_META), torch.randn(16, 4, 80, 96)
    slices = SimpleNamespace(images=images, levels=images[:, :1].gt(1).byte(), unlabelled=images.half().unbind())
    optimizer = torch.optim.SGD(network.parameters(), 1e-3, 0.95, weight_decay=3e-5, nesterov=True, foreach=True)
    trainer = MeanTeacher(_META, network, optimizer, slices, 600, 2)  # type: ignore[arg-type]
    trainer.state.iteration = 500
    trainer._iteration(trainer, None)
    return lambda: trainer._iteration(trainer, None)


def main(only: str = "", detail: int = 0) -> None:
    """Print the counts, and with ``detail`` that many of the operators that are called most and that move most."""
    steps = {
        "vista_paper at paper size, a case": _vista_paper,
        "SFADA-Net at paper size, a step of 16": _sfada_net,
        "Mean Teacher on the compact network, a step": _mean_teacher,
    }
    print(f"{'':45}{'calls':>7}{'copies':>8}{'waits':>7}{'GB moved':>10}{'by copies':>11}")
    for title, prepare in steps.items():
        if only not in title:
            continue
        torch.manual_seed(0)
        with (
            _CudaRules() as rules,
            mock.patch("torch.autocast", rules.autocast),
            mock.patch("custom_components.runtime.mixed.has_bfloat16", lambda device: True),
            mock.patch("torch.Generator", lambda device: mock.Mock(**{"manual_seed.return_value.device": device})),
            mock.patch("torch.randn", lambda *size, generator=None, **options: torch.rand(*size, **options)),
        ):
            step = prepare()
            with _Counter() as counter:
                step()
        calls, traffic = counter.calls, counter.traffic
        copies, copied = (sum(counts[name] for name in _COPIES) for counts in (calls, traffic))
        print(
            f"{title:45}{calls.total():7}{copies:8}{counter.waits:7}{traffic.total() / 1e9:10.1f}{copied / 1e9:11.1f}"
        )
        for name in dict(calls.most_common(detail)) | dict(traffic.most_common(detail)):
            print(f"    {name:41}{calls[name]:7}{traffic[name] / 1e9:25.1f}")


if __name__ == "__main__":
    fire.Fire(main)
