"""Writing files so that a final name never holds half of one, and reading the tables that people edit."""

import contextlib
import csv
import hashlib
import io
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Mend that, and repeat the command") from error
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def write_folder(folder: Path) -> Iterator[Path]:
    """A folder to fill, which then replaces ``folder`` whole."""
    partial, replaced = partial_path(folder), folder.with_name(f".{folder.name}.replaced")
    for leftover in (partial, replaced):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    if folder.exists():
        folder.rename(replaced)
    partial.rename(folder)
    shutil.rmtree(replaced, ignore_errors=True)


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


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}") from error


def read_table(
    path: Path, *headers: Sequence[str], rename: Callable[[str], str] = str.lower
) -> list[tuple[int, dict[str, str]]]:
    """The rows below a header, with their line numbers. It is the first of ``headers`` whose columns some row names.

    Commas, semicolons or tabs may separate the cells, as spreadsheets save them. Empty rows are passed over.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        for names, separator in itertools.product(headers, ",;\t"):
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = ([cell.strip() for cell in row] for row in reader)
            for cells in rows:
                header = [*map(rename, cells)]
                if not {*names} <= {*header}:
                    continue
                meant = {name for name, cell in zip(header, cells, strict=True) if name != cell.lower()}.union(*headers)
                if twice := [name for name in header if name in meant and header.count(name) > 1]:
                    raise InputError(f"{path}, line {reader.line_num}: two columns could each be {twice[0]}")
                filled = (row for row in rows if any(row) and [*map(rename, row)] != header)
                padded = ([*map(_text, row), *[""] * len(header)] for row in filled)
                return [(reader.line_num, dict(zip(header, row, strict=False))) for row in padded]
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (OSError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a CSV file: {error}") from error
    wanted = "; or ".join(", ".join(names) for names in headers)
    raise InputError(f"{path} has no row that names the columns {wanted}")


def _text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return round(value, 4) if isinstance(value, float) else value
