"""Writing into a folder that people also work in, without ever destroying their work."""

import contextlib
import hashlib
import itertools
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from custom_components.files import file_hash

logger = logging.getLogger(__name__)
#: The hidden folders for lasting records, and for what only an unfinished run needs.
STORE, PROGRESS = ".site", ".progress"
#: Where a file goes that is in the way, but must not be deleted.
KEPT = "kept"


class OwnedFiles:
    """Replaces and deletes only the files that it wrote and that are unchanged.

    A file is ours if a mark exists for its name and content. The mark is made before the file gets its name, so this
    holds whenever a run is killed. Names are relative to ``path``, with forward slashes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def is_ours(self, name: str) -> bool:
        return (self.path / name).is_file() and self._mark(name, file_hash(self.path / name)).exists()

    def is_edited(self, name: str) -> bool:
        return (self.path / name).exists() and not self.is_ours(name)

    def claim(self, name: str, digest: str) -> None:
        """Record that we wrote the content with this SHA-256 under ``name``."""
        mark = self._mark(name, digest)
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()

    def listing(self, name: str) -> list[str]:
        """The file ``name``, or the files in that folder."""
        return [path.relative_to(self.path).as_posix() for path in _files(self.path / name)]

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A path at which to write a file or a folder, which then becomes ``name`` in one step.

        Whatever was edited or added there is moved to ``kept``.
        """
        scratch, target = self.path / PROGRESS / f"writing{os.getpid()}", self.path / name
        shutil.rmtree(scratch, ignore_errors=True)
        new = scratch / target.name
        yield new
        digests = {Path(name, path.relative_to(new)).as_posix(): file_hash(path) for path in _files(new)}
        earlier = {file: file_hash(self.path / file) for file in self.listing(name)}
        for file, digest in digests.items():
            self.claim(file, digest)
        if digests != earlier:
            for file, digest in earlier.items():
                if not self._mark(file, digest).exists():
                    self.set_aside(file)
            if target.is_dir():
                target.rename(scratch / ".replaced")
            target.parent.mkdir(parents=True, exist_ok=True)
            new.replace(target)
            for file, digest in earlier.items() - digests.items():
                self._mark(file, digest).unlink(missing_ok=True)
        shutil.rmtree(scratch)

    def set_aside(self, name: str) -> None:
        """Move a file to ``kept/<n>/<name>``, with the lowest n that is free."""
        options = (self.path / KEPT / str(number) / name for number in itertools.count(1))
        target = next(path for path in options if not path.exists())
        target.parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).rename(target)
        logger.warning("%s is kept as %s.", name, target)

    def remove(self, name: str) -> None:
        """Delete what is ours of a file or a folder, and the folders that this leaves empty."""
        for file in self.listing(name):
            if self.is_ours(file):
                (self.path / file).unlink()
        for folder, _, _ in os.walk(self.path / name, topdown=False):
            with contextlib.suppress(OSError):
                Path(folder).rmdir()

    def _mark(self, name: str, digest: str) -> Path:
        return self.path / STORE / "written" / hashlib.sha256(f"{name!a}{digest}".encode()).hexdigest()[:32]


def _files(path: Path) -> list[Path]:
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in found if file.is_file() and file.suffix != ".pyc"]
