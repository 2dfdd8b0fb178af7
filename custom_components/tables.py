"""CSV tables, which people open, edit and save in spreadsheets."""

import csv
import io
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from custom_components.errors import InputError
from custom_components.files import write_text

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what Excel saves
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    text = buffer.getvalue()
    write_text(path, text if text.isascii() else f"\ufeff{text}")  # without the mark, Excel garbles accents


def read_table(
    path: Path, *headers: Sequence[str], rename: Callable[[str], str] = str.lower
) -> list[tuple[int, dict[str, str]]]:
    """The rows below a header, with their line numbers. It is the first of ``headers`` whose columns some row names.

    Commas, semicolons or tabs may separate the cells, as spreadsheets save them. Empty rows are passed over.
    """
    try:
        text = str(from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best() or "")
        for names, separator in itertools.product(headers, ",;\t"):
            reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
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
