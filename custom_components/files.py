"""Writing files so that a final name never holds half of one, and reading the tables that people edit."""

import csv
import hashlib
import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from custom_components.errors import InputError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def partial_path(path: Path) -> Path:
    """Where ``path`` is built before it is renamed."""
    return path.with_name(f".{path.name}.partial")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_bytes(path: Path, content: bytes) -> None:
    """Write under a temporary name, flush to disk, and rename."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, default=str) + "\n")


def write_tensors(path: Path, content: Any) -> None:
    """Save tensors and plain containers, for ``torch.load(weights_only=True)``."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue())


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    write_text(path, buffer.getvalue())


def read_table(path: Path, columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """The rows below the first that names all of ``columns``, in any letter case, with their line numbers.

    Commas, semicolons or tabs may separate the cells, as spreadsheets save them. Empty rows are passed over.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = ([cell.strip() for cell in row] for row in reader)
            header = next(
                (row for row in ([cell.lower() for cell in row] for row in rows) if {*columns} <= {*row}), None
            )
            if header:
                padded = ([*map(_text, row), *[""] * len(header)] for row in rows if any(row))
                return [(reader.line_num, dict(zip(header, row, strict=False))) for row in padded]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a UTF-8 CSV file: {error}") from error
    raise InputError(f"{path} has no row that names the columns {', '.join(columns)}")


def _text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return round(value, 4) if isinstance(value, float) else value
