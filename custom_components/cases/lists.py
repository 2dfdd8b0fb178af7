"""Data lists: a Decathlon-style JSON file, or a table, that names each case's files."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from custom_components.cases.naming import LABEL, role_of
from custom_components.errors import InputError
from custom_components.files import read_json
from custom_components.regions import SEQUENCES
from custom_components.tables import read_table

_SECTIONS = ("training", "train", "validation", "val", "testing", "test")
_NAME = re.compile(r"(case|subject|patient|participant)(id|name)?|id|name")
_IMAGE = re.compile(r"(image|img|scan|folder)s?|")


class Entry(NamedTuple):
    """One item of a list: files by their role, ``images`` whose role it does not state, and perhaps a name."""

    name: str
    files: dict[str, Path]
    images: list[Path]


def read_list(path: Path) -> Iterator[Entry]:
    """The items of a list. Relative paths start at its folder."""
    items = _json_items(path) if path.suffix.lower() == ".json" else _table_items(path)
    for place, item in items:
        fields = {_field(key): value for key, value in item.items() if value not in ("", None, [])}
        images = fields.get("image", [])
        images = images if isinstance(images, list) else [images]
        files = {role: fields[role] for role in (*SEQUENCES, LABEL) if role in fields}
        if not all(isinstance(value, str) for value in (*images, *files.values())):
            raise InputError(f"{path}, {place}: expected paths as text; found {dict(item)}")
        if not images and not files.keys() - {LABEL} and "case" not in fields:
            raise InputError(f"{path}, {place}: it names no scan, as image or as T1, T1c, T2 and FLAIR")
        located = {role: _locate(path, text) for role, text in files.items()}
        yield Entry(str(fields.get("case", "")), located, [_locate(path, text) for text in images])


def _json_items(path: Path) -> list[tuple[str, Mapping[str, Any]]]:
    content = read_json(path)
    sections = content.items() if isinstance(content, dict) else [("training", content)]
    lists = [items for name, items in sections if name.lower() in _SECTIONS and isinstance(items, list)]
    items = [item if isinstance(item, dict) else {"image": item} for items in lists for item in items]
    if not items:
        raise InputError(f"{path} lists no case under {', '.join(_SECTIONS)}")
    return [(f"item {number}", item) for number, item in enumerate(items, start=1)]


def _table_items(path: Path) -> list[tuple[str, Mapping[str, Any]]]:
    headers = [("T1", "T1c"), ("T2", "FLAIR"), ("case", "image"), ("image", LABEL), ("image",)]
    return [(f"line {line}", row) for line, row in read_table(path, *headers, rename=_field)]


def _field(key: str) -> str:
    """A key or a column's heading, in its standard spelling."""
    bare = re.sub(r"[-_. ]*(path|file(name)?)s?$", "", key.strip().lower())
    if _NAME.fullmatch(re.sub(r"[-_. ]", "", bare)):
        return "case"
    return "image" if key.strip() and _IMAGE.fullmatch(bare) else role_of(bare) or key.lower()


def _locate(listing: Path, text: str) -> Path:
    return listing.parent / Path(text.strip().replace("\\", "/")).expanduser()
