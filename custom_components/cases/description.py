"""``dataset.json``, as the Decathlon and nnU-Net write it: the order of the sequences and the label scheme."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from custom_components.cases.schemes import SCHEMES
from custom_components.files import read_json
from custom_components.regions import LEVELS, meaning_of, parse_sequence_order

#: The levels whose names tell the schemes apart.
_TELLING_LEVELS = (1, 3)


class Description:
    """A JSON data list, or the ``dataset.json`` in a folder or its parent (``imagesTr`` lies below it); or nothing."""

    def __init__(self, place: Path) -> None:
        options = [place] if place.suffix.lower() == ".json" and place.is_file() else []
        options += [folder / "dataset.json" for folder in (place, place.parent)]
        self.path = next(filter(Path.is_file, options), None)
        content = read_json(self.path) if self.path else {}
        self.content = {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}

    def sequence_order(self) -> tuple[str, ...] | None:
        channels = self.content.get("channel_names") or self.content.get("modality")
        if not isinstance(channels, dict | list):
            return None
        names = [channels[number] for number in sorted(channels)] if isinstance(channels, dict) else channels
        return parse_sequence_order(names, f"the channel list of {self.path} (sequence_order overrides it)")

    def label_scheme(self) -> str | None:
        """The first scheme with the declared values, and with oedema and enhancing tumour where they are declared."""
        labels = self.content.get("labels")
        if not isinstance(labels, dict):
            return None
        entries = [_entry(key, value) for key, value in labels.items()]
        values = set().union(*(entry.values for entry in entries)) - {0}
        declared = {}
        for level in _TELLING_LEVELS:
            for entry in entries:
                if LEVELS.get(meaning_of(entry.name) or "") == level:
                    inner = [other.values for other in entries if other.values < entry.values]
                    declared[level] = entry.values.difference(*inner)
        for name, scheme in SCHEMES.items():
            meanings = {level: {value for value in scheme if scheme[value] == level} for level in _TELLING_LEVELS}
            if scheme.keys() == values and meanings == declared:
                return name
        return None


class _Entry(NamedTuple):
    name: str
    values: frozenset[int]


def _entry(key: str, value: Any) -> _Entry:
    """The Decathlon maps a value to a name; nnU-Net maps a name to a value, or to the values of a region."""
    name, values = (value, key) if key.isdigit() else (key, value)
    return _Entry(str(name), frozenset(int(digits) for digits in re.findall(r"\d+", str(values))))
