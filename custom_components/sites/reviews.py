"""What readers made of each mask. No run removes a review, and ``cases.csv`` shows it."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from filelock import FileLock

from custom_components.files import file_hash, read_json, write_json
from custom_components.sites.owned import STORE
from custom_components.sites.site import Site
from custom_components.sites.sources import top_folder
from custom_components.tables import read_table, write_table

DECISIONS = ("accepted", "rejected", "")
REVIEW_COLUMNS = ("decision", "comment", "decided")
_NEGATIVE = re.compile(r"-\d+(\.\d+)?")


class Reviews:
    """Every review of every case, each tied to the mask and the scans that were seen. A chain's stages share them.

    Attributes:
        lock: held while a review is added, and from reading the reviews until a table of them is written.
    """

    def __init__(self, folder: Path) -> None:
        store = top_folder(folder) / STORE
        self.folder, self.lock = store / "reviews", FileLock(store / "reviews.lock")

    def history(self, name: str) -> list[dict[str, Any]]:
        path = self.folder / f"{name}.json"
        return read_json(path) if path.exists() else []

    def add(self, name: str, decision: str, comment: str, seen: list[str | None]) -> None:
        """``seen`` is the ``subject`` that the reader had before them."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        review = {"decision": decision, "comment": comment, "decided": now, "subject": seen}
        write_json(self.folder / f"{name}.json", [*self.history(name), review])

    def of(self, name: str, site: Site) -> dict[str, Any]:
        """The last review of the case's mask in ``site``, or else its last of any mask, as ``outdated``."""
        history = self.history(name)
        if not history:
            return dict.fromkeys(REVIEW_COLUMNS, "") | {"outdated": False, "revision": 0}
        now = subject(name, site)
        review = next((review for review in reversed(history) if review["subject"] == now), history[-1])
        is_outdated = review["subject"] != now and bool(review["decision"] or review["comment"])
        return {key: review[key] for key in REVIEW_COLUMNS} | {"outdated": is_outdated, "revision": len(history)}

    def cells(self, row: Mapping[str, Any], site: Site) -> dict[str, str]:
        """The ``REVIEW_COLUMNS`` of a row of ``cases.csv``. A refused case's mask is of its earlier scans."""
        review = self.of(row["case"], site)
        cells = {key: review[key] for key in REVIEW_COLUMNS}
        if review["outdated"] or (row.get("status") == "refused" and review["decision"]):
            cells["decision"] = f"outdated (was {review['decision']})" if review["decision"] else "outdated"
        return cells

    def update_table(self, folder: Site, site: Site) -> None:
        """Put the reviews of ``site``'s masks into ``folder``'s ``cases.csv``. Its other cells stay as they are.

        A table that someone has edited is first moved to ``kept``, as a run would move it.
        """
        path, new = folder.path / "cases.csv", folder.path / STORE / "cases.csv"
        with self.lock:
            rows = [row for _, row in read_table(path, ["case"], rename=str)] if path.exists() else []
            reviewed = {file.stem for file in self.folder.glob("*.json")}
            updated = [row | self.cells(row, site) if row["case"] in reviewed else row for row in rows]
            if updated == rows:
                return
            columns = list(dict.fromkeys([*rows[0], *REVIEW_COLUMNS]))
            write_table(new, columns, [{key: _as_read(cell) for key, cell in row.items()} for row in updated])
            if folder.is_edited("cases.csv"):
                folder.set_aside("cases.csv")
            folder.claim("cases.csv", file_hash(new))
            new.replace(path)


def subject(name: str, site: Site) -> list[str | None]:
    """What a review is about: the content of the case's mask, and of the scans that it was made from."""
    record = site.record(name)
    return [site.content_hash(site.path / "masks" / f"{name}.nii.gz"), record["scan_key"] if record else None]


def _as_read(cell: str) -> str | Decimal:
    """As text, a negative number would be escaped like a formula."""
    return Decimal(cell) if _NEGATIVE.fullmatch(cell) else cell
