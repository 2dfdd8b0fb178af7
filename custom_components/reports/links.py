"""A report's links to the files that it describes."""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote


def links(folder: Path, files: Mapping[str, Path]) -> dict[str, str]:
    """The addresses, for a page in ``folder``, of those ``files`` that exist.

    They are relative, so they outlast a move of the folder, and start with ``./``, so no name can pass for a scheme.
    """
    found = {}
    for text, file in files.items():
        if not file.exists():
            continue
        if file.absolute().anchor != folder.absolute().anchor:  # another drive
            found[text] = file.absolute().as_uri()
        else:
            found[text] = "./" + quote(os.fsencode(Path(os.path.relpath(file, folder)).as_posix()))
    return found


def for_parent(page: bytes, folder: str) -> bytes:
    """A report from ``folder``, with its links as seen from the folder above."""
    return page.replace(b'href="./', f'href="./{folder}/'.encode())
