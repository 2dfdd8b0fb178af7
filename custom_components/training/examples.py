"""Labelled cases on the network's grid, as a data set."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler
from tqdm import tqdm

from custom_components import distributed
from custom_components.arguments import Count, Natural, Weight, checked
from custom_components.cases import Case
from custom_components.cases.loading import load_cases
from custom_components.errors import InputError


class Examples(Dataset):
    """Reads and checks every case once, up front. The first ``cache_gb`` stay in memory; the rest are read on demand.

    Attributes:
        refusals: the cases left out, with the reasons.
    """

    @checked
    def __init__(self, data: Sequence[Case], transform: Callable[[Any], Any], cache_gb: Weight = 4.0) -> None:
        self.transform, self.cache_gb = transform, cache_gb
        self.items: list[dict[str, Any]] = []
        self.refusals: dict[str, str] = {}
        room = cache_gb * 1e9
        loaded = tqdm(load_cases(data, transform), desc="reading", total=len(data), unit="case", delay=2)
        for case, item in zip(data, loaded, strict=True):
            if "refusal" in item:
                self.refusals[case.name] = item["refusal"]
                continue
            room -= sum(value.nbytes for value in item.values() if isinstance(value, torch.Tensor))
            self.items.append(item if room >= 0 else {"case": case})
        if not self.items:
            name, reason = next(iter(self.refusals.items()))
            raise InputError(f"none of the {len(data)} cases can be used; {name}: {reason}")

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        item = self.items[index]
        return self.transform(item) if "case" in item else item


@checked
def example_loader(
    dataset: Examples, batch_size: Count = 1, seed: Natural | None = None, num_workers: Natural = 0
) -> DataLoader:
    """Batches as lists, since cases differ in shape.

    With a ``seed``, each epoch has its own fixed random order, which is dealt out among the processes.
    """
    share = {"num_replicas": distributed.processes(), "rank": distributed.rank()}
    sampler: Any = (
        None if seed is None else DistributedSampler(dataset, seed=seed, shuffle=True, drop_last=False, **share)
    )
    whole_batches = len(sampler or dataset) >= batch_size
    return DataLoader(
        dataset,
        batch_size,
        sampler=sampler,
        num_workers=num_workers,
        collate_fn=list,
        drop_last=whole_batches,
        generator=torch.Generator(),
    )
