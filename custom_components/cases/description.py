"""``dataset.json``, as the Decathlon and nnU-Net write it: the order of the sequences and the label scheme."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from custom_components.cases.schemes import SCHEMES
from custom_components.files import read_json
from custom_components.regions import LEVELS, meaning_of, parse_sequence_order

#: The levels whose names tell the schemes apart.
_KEY_LEVELS = (1, 3)


class Description:
    """A JSON data list, or the ``dataset.json`` in a folder or its parent (``imagesTr`` lies below it); or nothing."""

    def __init__(self, place: Path) -> None:
        options = [place] if place.suffix.lower() == ".json" and place.is_file() else []
        options += [folder / "dataset.json" for folder in (place, place.parent)]
        self.path = next(filter(Path.is_file, options), None)
        content = read_json(self.path) if self.path else {}
        self.content = {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}
        labels = self.content.get("labels")
        self._labels = [_entry(key, value) for key, value in labels.items()] if isinstance(labels, dict) else []

    def sequence_order(self) -> tuple[str, ...] | None:
        channels = self.content.get("channel_names") or self.content.get("modality")
        if not isinstance(channels, dict | list):
            return None
        names = [channels[number] for number in sorted(channels)] if isinstance(channels, dict) else channels
        return parse_sequence_order(names, f"the channel list of {self.path} (sequence_order overrides it)")

    def label_scheme(self) -> str | None:
        """The first scheme with the declared values, and with oedema and enhancing tumour where they are declared."""
        values = set().union(*(entry.values for entry in self._labels)) - {0}
        for name, scheme in SCHEMES.items():
            meanings = {level: {value for value in scheme if scheme[value] == level} for level in _KEY_LEVELS}
            if scheme.keys() == values and meanings == self._values_by_level():
                return name
        return None

    def declared_levels(self) -> dict[int, int]:
        """Value to level, for oedema and enhancing tumour if each has one value."""
        return {min(values): level for level, values in self._values_by_level().items() if len(values) == 1}

    def _values_by_level(self) -> dict[int, frozenset[int]]:
        declared = {}
        for entry in self._labels:
            if (level := LEVELS.get(meaning_of(entry.name) or "", 0)) in _KEY_LEVELS:
                inner = [other.values for other in self._labels if other.values < entry.values]
                declared[level] = entry.values.difference(*inner)
        return declared


class _Entry(NamedTuple):
    name: str
    values: frozenset[int]


def _entry(key: str, value: Any) -> _Entry:
    """The Decathlon maps a value to a name; nnU-Net maps a name to a value, or to the values of a region."""
    name, values = (value, key) if key.isdigit() else (key, value)
    return _Entry(str(name), frozenset(int(digits) for digits in re.findall(r"\d+", str(values))))
