"""Keeping new slices away from those that a case has already."""

from collections.abc import Collection

#: The share of a case's slices within which one is near another: about 7 mm.
_NEAR_SHARE = 0.05


def closeness(index: int, taken: Collection[int], slices: int) -> int:
    """0 for a slice that is far from all ``taken``, 1 if near one, 2 if next to one, 3 if next to two.

    >>> [closeness(index, {29, 31}, 140) for index in (40, 35, 32, 30)]
    [0, 1, 2, 3]
    """
    if neighbours := (index - 1 in taken) + (index + 1 in taken):
        return 1 + neighbours
    return int(any(abs(index - other) <= max(2, _NEAR_SHARE * slices) for other in taken))
