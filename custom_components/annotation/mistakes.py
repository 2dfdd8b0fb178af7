"""Signs that a returned file's values, or the file itself, are not what they seem. Slices are stacked last."""

import itertools

import numpy as np

#: A slice with this many labelled voxels does not equal or resemble a draft by chance.
DISTINCTIVE_VOXELS = 20


def dice(one: np.ndarray, other: np.ndarray) -> float:
    """Of where the two are not zero; 0 if both are empty."""
    sizes = int(np.count_nonzero(one) + np.count_nonzero(other))
    return 2 * int(np.count_nonzero(one[other != 0])) / max(sizes, 1)


def differs_only_in_numbers(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two uint8 maps have the same segments."""
    pairs = np.unique(one.astype(np.uint16) * 256 + other)
    firsts, seconds = np.divmod(pairs, 256)
    return len(set(firsts)) == len(set(seconds)) == len(pairs) and np.array_equal(firsts == 0, seconds == 0)


def renumbering(values: np.ndarray, drafts: np.ndarray) -> dict[int, int]:
    """The values that seem to stand for another value of the drafts, with that value. Empty if none does.

    3D Slicer exports its segments as 1, 2, 3, in their order. That moves values down but keeps their order, unless the
    user has sorted the segments anew, which moves at least two. A class that was changed on purpose does neither.

    >>> renumbering(np.array([0, 1, 1, 2]), np.array([0, 2, 2, 3])), renumbering(np.array([2, 1]), np.array([2, 3]))
    ({1: 2, 2: 3}, {})
    """
    counts = np.bincount((values.astype(np.intp) * 5 + drafts).ravel(), minlength=25).reshape(5, 5)
    found, drafted = ([value for value in range(1, 5) if counts.sum(axis)[value]] for axis in (1, 0))

    def agreement(meant: dict[int, int]) -> int:
        return sum(counts[pair] for pair in meant.items())

    unchanged, exported = {value: value for value in found}, dict(enumerate(drafted, start=1))
    shifted = {value: meant for value, meant in exported.items() if value != meant and value in found}
    needed = 0 if exported.keys() >= set(found) else sum(counts[:, meant].sum() for meant in shifted.values()) / 2
    if agreement(exported) > agreement(unchanged) and agreement(shifted) > needed:  # new segments need more evidence
        return shifted

    options = [dict(zip(found, order, strict=True)) for order in itertools.permutations(range(1, 5), len(found))]
    best = {value: meant for value, meant in max([unchanged, *options], key=agreement).items() if counts[value, meant]}
    moved = {value: meant for value, meant in best.items() if value != meant}
    sizes = sum(counts[value].sum() + counts[:, meant].sum() for value, meant in moved.items())
    keeps_order = sorted(best.values()) == list(best.values()) and all(value < meant for value, meant in moved.items())
    is_close = 2 * agreement(moved) >= 0.7 * sizes
    return moved if is_close and (keeps_order or len(moved) > 1) else {}


def is_volume(labelled: set[int], selected: set[int], thickness: float) -> bool:
    """Whether labels on the slices ``labelled``, of that thickness in mm, are those of a whole tumour."""
    runs = itertools.groupby(enumerate(sorted(labelled)), key=lambda pair: pair[1] - pair[0])
    longest = max((len(list(run)) for _, run in runs), default=0)
    if len(labelled - selected) >= 2:
        return longest >= max(3, 6 / thickness)
    return longest >= max(5, 20 / thickness)
