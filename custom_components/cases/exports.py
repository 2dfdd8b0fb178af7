"""The files of a DICOM export, loose or in zips. A zip is read in place: no member is ever written under its name."""

import contextlib
import itertools
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from custom_components.errors import CaseRefusedError
from custom_components.files import digest

MAX_FILE_BYTES = 2**31
#: MR images shrink to about a third, and empty ones to a thousandth. A zip may exceed the ratio while it is small.
MAX_ZIP_RATIO, SMALL_ZIP_BYTES = 100, 2**26
#: What reading a damaged file or zip can raise.
UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError)
_SUFFIXES = (".dcm", ".ima", ".dicom")
_ESCAPING = re.compile(r"^[/\\]|^[a-z]:|(^|[/\\])\.\.($|[/\\])", re.IGNORECASE)
_HIDDEN = re.compile(r"(^|/)(\.[^/]|__MACOSX/)")


class File(NamedTuple):
    """A file, or the ``member`` of a zip. ``stamp`` changes whenever it does, and does not give its path away."""

    path: Path
    member: str | None
    size: int
    stamp: str

    @property
    def name(self) -> str:
        return re.split(r"[/\\]", self.member)[-1] if self.member else self.path.name

    @property
    def place(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def is_dicom(name: str, start: bytes) -> bool:
    """From a file's name or its first 132 bytes. Old files lack the preamble, and begin with an early element."""
    is_bare = re.match(rb"\x08\x00[\x00\x05\x08]\x00(UL|CS|.\x00\x00\x00)", start, re.DOTALL)
    return name.lower().endswith(_SUFFIXES) or start[128:132] == b"DICM" or bool(is_bare)


def holds_dicom(path: Path) -> bool:
    """Whether a file is DICOM, or a zip that has some or is too damaged to tell."""
    if path.name.lower().endswith(_SUFFIXES):
        return True
    if not path.is_file():
        return False
    try:
        files = list_files(path)
        return any(is_dicom(file.name, stream.read(132)) for file, stream in opened(files))
    except (CaseRefusedError, *UNREADABLE):
        return is_zip(path)


def list_files(path: Path) -> list[File]:
    """The file itself, or the members of a zip, which is checked from its directory before anything is unpacked."""
    try:
        status = path.stat()
        stamp = [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        if not is_zip(path):
            return [File(path, None, status.st_size, digest(stamp))]
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except OSError as error:
        raise CaseRefusedError(f"it cannot be read: {error.strerror}") from None
    except (*UNREADABLE, ValueError):
        raise CaseRefusedError("it is truncated or damaged, or no zip; copy it again") from None
    _check_members(members, status.st_size)
    return [
        File(path, member.filename, member.file_size, digest([*stamp, member.filename]))
        for member in members
        if not member.is_dir() and not _HIDDEN.search(member.filename)
    ]


def opened(files: Iterable[File]) -> Iterator[tuple[File, IO[bytes]]]:
    """Each file with its stream, which is open until the next is asked for. Neighbours share their zip's handle."""
    for path, group in itertools.groupby(files, lambda file: file.path):
        with zipfile.ZipFile(path) if is_zip(path) else contextlib.nullcontext() as archive:
            for file in group:
                try:
                    stream = archive.open(file.member) if archive and file.member else path.open("rb")
                except UNREADABLE:  # Its reader then finds it empty, and reports it with the other damaged files.
                    stream = open(os.devnull, "rb")  # noqa: PTH123, SIM115
                with stream:
                    yield file, stream


def _check_members(members: list[zipfile.ZipInfo], stored: int) -> None:
    if any(_ESCAPING.search(member.filename) for member in members):
        raise CaseRefusedError("it has paths that lead out of its folder, such as ../, so none of it was read")
    unpacked = sum(member.file_size for member in members)
    is_huge = any(member.file_size > MAX_FILE_BYTES for member in members)
    if is_huge or unpacked > max(MAX_ZIP_RATIO * stored, SMALL_ZIP_BYTES):
        raise CaseRefusedError(
            f"its {stored / 1e6:,.1f} MB would unpack to {unpacked / 1e6:,.0f} MB, like a zip bomb, so none of it was "
            "read; if you trust it, unpack it yourself"
        )
    if any(member.flag_bits & 1 for member in members):
        raise CaseRefusedError("it is encrypted; unpack it yourself")
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise CaseRefusedError("it uses another compression than deflate; unpack it yourself")
    if any(is_zip(Path(member.filename)) and not _HIDDEN.search(member.filename) for member in members):
        raise CaseRefusedError("it holds further zips; unpack the outer one yourself")
