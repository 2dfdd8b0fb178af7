"""Spoil labelled cases in many ways, and count what the content checks catch.

python -m benchmarks.content_checks DATASET_DIR [--only NAME,NAME] [--verbose]

The spoilt sequence, and any direction, change from case to case. A case that is flagged as it is, is not spoilt.
"""

import itertools
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import fire
import nibabel as nib
import numpy as np
from scipy import ndimage

from custom_components.cases import Case, Source, find_cases, read_label, read_scan
from custom_components.cases.content import examine
from custom_components.errors import CaseRefusedError
from custom_components.regions import SEQUENCES
from custom_components.runtime import keep_freed_memory

MARGIN_MM = 8
PAIRS = [*itertools.combinations(range(4), 2)][1:]


@dataclass
class Subject:
    """A copy of a case, to be spoilt in place. ``other`` is another patient's image."""

    image: np.ndarray
    levels: np.ndarray
    spacing: np.ndarray
    other: np.ndarray
    number: int

    def __post_init__(self) -> None:
        self.rng, self.channel = np.random.default_rng(self.number), self.number % 4
        self.brain = (self.image != 0).any(axis=0)

    def exchange(self, first: int, second: int) -> None:
        self.image[[first, second]] = self.image[[second, first]]

    def copy_t1(self, noise: float, gain: float) -> None:
        t1 = self.image[0]
        draws = self.rng.standard_normal(t1.shape, dtype=np.float32)
        self.image[1] = (t1 * gain + noise * t1[self.brain].std() * draws) * self.brain

    def put(self, volume: np.ndarray, channel: int | None = None) -> None:
        self.image[self.channel if channel is None else channel] = volume

    def put_ct(self, air: float) -> None:
        t2 = (self.image[2] - self.image[2][self.brain].mean()) / self.image[2][self.brain].std()
        units = 34 - 12 * t2.clip(0, 2.5) + 3 * self.rng.standard_normal(t2.shape, dtype=np.float32)
        self.put(np.where(self.brain, units, air))

    def move(self, mm: float = 0, degrees: float = 0, masked: bool = False) -> None:
        """Move one sequence, with its outline or inside the common mask."""
        volume, direction = self.image[self.channel], self.rng.standard_normal(3)
        if degrees:
            moved = ndimage.rotate(volume, degrees, self.rng.permutation(3)[:2], reshape=False, order=0)
        else:
            moved = ndimage.shift(volume, mm * direction / np.linalg.norm(direction) / self.spacing, order=1)
        self.put(np.where(moved != 0, moved, volume) * self.brain if masked else moved)

    def swap_patient(self) -> None:
        """The hard form: stretched to this head's box, and inside its mask."""
        other = self.other[self.channel]
        picks = [np.linspace(0, old - 1, new).round().astype(int) for old, new in zip(other.shape, self.brain.shape)]  # noqa: B905
        self.put(other[np.ix_(*picks)] * self.brain)

    def keep_slices(self, low: float, high: float, channels: slice | int = slice(None)) -> None:
        heights = np.flatnonzero(self.brain.any(axis=(0, 1)))
        self.image[channels, ..., : heights[int(low * len(heights))]] = 0
        self.image[channels, ..., heights[int(high * (len(heights) - 1))] + 1 :] = 0

    def cut_tumour(self, how: str) -> None:
        centre = np.argwhere(self.levels).mean(axis=0)
        outwards = (centre - np.array(self.brain.shape) / 2) * self.spacing
        outwards /= np.linalg.norm(outwards)
        offsets = np.ix_(*map(lambda size, at, mm: (np.arange(size) - at) * mm, self.brain.shape, centre, self.spacing))
        beyond = sum(offset * step for offset, step in zip(offsets, outwards, strict=True)) > 0
        if how == "ball":
            cut = sum((offset - 16 * step) ** 2 for offset, step in zip(offsets, outwards, strict=True)) < 24**2
        else:
            cut = beyond if how == "plane" else beyond & (self.levels > 0)
        self.image[:, cut] = 0

    def add_dura(self) -> None:
        """A rim of 2 to 4 mm, which enhances, and is otherwise a little darker than the brain."""
        rim = ndimage.binary_dilation(self.brain, iterations=round((2 + self.number % 3) / self.spacing[0]))
        rim &= ~self.brain
        for volume, gain in zip(self.image, (0.8, 1.6, 0.7, 1.0), strict=True):
            volume[rim] = np.median(volume[self.brain]) * gain * self.rng.normal(1, 0.15, np.count_nonzero(rim))

    def rescale(self, *factors: float) -> None:
        self.spacing = self.spacing * factors


SPOILERS: dict[str, Callable[[Subject], None]] = {
    "t1_t1c_exchanged": lambda s: s.exchange(0, 1),
    "others_exchanged": lambda s: s.exchange(*PAIRS[s.number % 5]),
    "t1_as_t1c_noisy": lambda s: s.copy_t1(noise=0.3, gain=1),
    "t1_as_t1c_rescaled": lambda s: s.copy_t1(noise=0, gain=1.7),
    "mask_or_label": lambda s: s.put(s.brain if s.number % 8 < 4 else s.levels),
    "ct": lambda s: s.put_ct(air=-1000),
    "ct_stripped": lambda s: s.put_ct(air=0),
    "moved_4mm": lambda s: s.move(mm=4),
    "moved_4mm_in_mask": lambda s: s.move(mm=4, masked=True),
    "moved_10mm_in_mask": lambda s: s.move(mm=10, masked=True),
    "turned_8_degrees": lambda s: s.move(degrees=8),
    "mirrored": lambda s: s.put(s.image[s.channel, ::-1] * s.brain),
    "other_patient": Subject.swap_patient,
    "sequence_stops": lambda s: s.keep_slices(*((0, 0.75), (0.3, 1))[s.number // 4 % 2], s.channel),
    "slab": lambda s: s.keep_slices(*((0.35, 0.7), (0, 0.7), (0.4, 1))[s.number % 3]),
    "mask_cuts_tumour": lambda s: s.cut_tumour(("half", "ball", "plane")[s.number % 3]),
    "rim_of_dura": Subject.add_dura,
    "voxel_size_lost": lambda s: s.rescale(*((0.5, 0.5, 0.5), (1, 1, 0.2))[s.number % 2]),
}


def verdict(subject: Subject, folder: Path) -> tuple[str, str]:
    """Write the subject's files, and read them as any case is read."""
    images = {sequence: Source(folder / f"{sequence}.nii") for sequence in SEQUENCES}
    for source, volume in zip(images.values(), subject.image, strict=True):
        nib.save(nib.Nifti1Image(volume, np.diag([*subject.spacing, 1])), source.path)
    try:
        flags = read_scan(Case("spoilt", images)).flags
    except CaseRefusedError as error:
        return "refused", str(error)
    return "flagged" if flags else "passed", " | ".join(flags)


def measure(dataset_dir: str, only: str | Sequence[str] = (), verbose: bool = False) -> None:
    keep_freed_memory()
    spoilers = {name: spoil for name, spoil in SPOILERS.items() if not only or name in only}
    cases, counts, reading, checking = find_cases(dataset_dir), defaultdict[str, Counter[str]](Counter), [], []
    other = read_scan(cases[-1], accept=True).image.numpy()
    for number, case in enumerate(cases):
        start = time.process_time()
        scan = read_scan(case, accept=True)
        middle = time.process_time()
        list(examine(scan.image.numpy(), dict.fromkeys(SEQUENCES, 0), scan.geometry))
        reading.append(middle - start)
        checking.append(time.process_time() - middle)
        counts["clean"]["flagged" if scan.flags else "passed"] += 1
        if scan.flags:
            print(f"{case.name}, clean: {' | '.join(scan.flags)}", flush=True)
            continue
        spacing = np.array(scan.geometry.spacing)
        margins = [(round(MARGIN_MM / mm),) * 2 for mm in spacing]
        image = np.pad(scan.image.numpy(), [(0, 0), *margins])
        levels = np.pad(read_label(case, scan.geometry)[scan.box], margins)
        for name, spoil in spoilers.items():
            spoil(subject := Subject(image.copy(), levels, spacing, other, number))
            with tempfile.TemporaryDirectory() as folder:
                result, message = verdict(subject, Path(folder))
            counts[name][result] += 1
            if verbose:
                print(f"{case.name}, {name}, {result}: {message}", flush=True)
        other = image

    counts["all spoilt"] = sum((counts[name] for name in spoilers), Counter())
    print("| Input | Cases | Refused | Flagged | Passed |\n|---|---|---|---|---|")
    for name, count in counts.items():
        print(f"| {name} | {count.total()} | {count['refused']} | {count['flagged']} | {count['passed']} |")
    print(
        f"Median CPU seconds: {statistics.median(reading):.3f} to read, {statistics.median(checking):.3f} of it checks"
    )


if __name__ == "__main__":
    fire.Fire(measure)
