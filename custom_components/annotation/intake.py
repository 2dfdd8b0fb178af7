"""Taking one case's returned files into its record."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from custom_components import __version__
from custom_components.annotation.handouts import Handout, Handouts
from custom_components.annotation.kept import CaseRecord, KeptSlice, SeenFile
from custom_components.annotation.label_file import LabelFile
from custom_components.annotation.offers import MISTAKE, Change, Offer, Rejection, assess, is_edit
from custom_components.annotation.selection_file import pack
from custom_components.cases import Case, Geometry
from custom_components.cases.reading import read_geometry
from custom_components.errors import CaseRefusedError
from custom_components.files import file_hash


class Intake:
    """Brings ``record`` up to date with a case's files, unless neither they nor the marks have changed.

    Args:
        scan: the key of the case's present scan.
    """

    def __init__(
        self, case: Case, scan: str | None, record: CaseRecord, handouts: Handouts, label_scheme: str | None
    ) -> None:
        self.case, self.scan, self.record = case, scan, record
        self.handouts, self.label_scheme, self.now = handouts, label_scheme, record.now
        self.own = handouts.by_case[case.name]
        self.asked = [one for one in self.own if one.item.is_of(scan)]
        self.paths = sorted({path for one in self.own for path in one.returned.labels.get(case.name, ())})
        self.offers: dict[int, list[Offer]] = defaultdict(list)
        self.rejections: dict[int, list[Rejection]] = defaultdict(list)
        self.simulated: dict[int, str] = {}
        self.problems: list[str] = []
        self.present: set[str] = set()
        self.has_whole = False

    def run(self) -> dict[str, Any]:
        """The outcome: ``statuses`` of the slices that a file fails to annotate, ``problems``, and ``simulated``."""
        if not self.paths:
            return {"statuses": [], "problems": [], "simulated": []}
        if self.record.last.get("key") != (key := self._key()):
            for path in self.paths:
                self._read(path)
            self._withdraw()
            for index, offers in sorted(self.offers.items()):
                self._resolve(index, offers)
            if any(one.item.whole for one in self.asked) and self.offers and not self.has_whole:
                self.problems.append(
                    f"{self.case.name} is marked all, but its file holds only single slices, so the rest of it does "
                    "not count. To correct a whole case, start from its mask; otherwise write yes"
                )
            accepted = self.record.of_scan(self.scan)
            worst = {index: max(found) for index, found in sorted(self.rejections.items())}
            self.problems += [
                f"slice {index} of {self.case.name} is not annotated: {rejection.status}"
                for index, rejection in worst.items()
                if rejection.severity == MISTAKE and index not in accepted
            ]
            self.record.last = {
                "key": key,
                "statuses": [[index, rejection.status] for index, rejection in worst.items()],
                "problems": list(dict.fromkeys(self.problems)),
                "simulated": [*map(list, self.simulated.items())],
            }
        return self.record.last

    def _key(self) -> str:
        images = [source.path for source in self.case.images.values()]
        stats = [(path, path.stat()) for path in (*self.paths, *images) if path.exists()]
        files = [(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
        asked = [(one.token, one.item.axis, one.item.done, one.item.whole, one.copied_mark) for one in self.asked]
        full = [one.returned.full.get(self.case.name) for one in self.asked[-1:]]
        facts = (__version__, files, asked, full, self.scan, self.label_scheme)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def _read(self, path: Path) -> None:
        asked = [one for one in self.asked if path in one.returned.labels.get(self.case.name, ())]
        try:
            sha256 = file_hash(path)
            self.present.add(sha256)
            if asked and not self._is_of_other_scan(path, sha256, asked):
                file = LabelFile(path, self.case, self._geometry(asked), asked, self.handouts, self.label_scheme)
                self._collect_offers(file, sha256)
            elif not asked and (replaced := self.own[-1].item.scan):
                self.record.scans.setdefault(sha256, replaced)
        except (CaseRefusedError, OSError) as error:
            self.problems.append(str(error))
            for one in asked:
                self.rejections[one.item.slice].append(Rejection(MISTAKE + 1, "its file cannot be used"))

    def _is_of_other_scan(self, path: Path, sha256: str, asked: Sequence[Handout]) -> bool:
        """A blank file has the same bytes for any scan, and a full label lies beside the scan that it is of."""
        is_blank = any(seen.sha256 == sha256 and not seen.labelled for seen in self.record.files)
        full = asked[-1].returned.full.get(self.case.name)
        is_beside = full is not None and full.label == path and all(seen.sha256 != sha256 for seen in self.record.files)
        if self.scan is None or is_blank or is_beside or self.record.scans.get(sha256, self.scan) == self.scan:
            return False
        for one in asked:
            self.rejections[one.item.slice].append(Rejection(0, "its file was made for the scan that it had before"))
        return True

    def _geometry(self, asked: Sequence[Handout]) -> Geometry:
        geometry = read_geometry(self.case)
        for item in (one.item for one in asked):
            if item.axis != geometry.axial_axis or item.slice >= geometry.shape[2]:
                raise CaseRefusedError(
                    f"the selection has axis {item.axis}, slice {item.slice}, but the scan's axial slices are "
                    f"0 to {geometry.shape[2] - 1} along axis {geometry.axial_axis}"
                )
        return geometry

    def _collect_offers(self, file: LabelFile, sha256: str) -> None:
        if file.is_simulated:
            self.simulated |= {index: pack(levels) for index, levels in file.levels.items()}
            return
        seen, annotated = self._seen(file, sha256), self.record.of_scan(self.scan)
        for one in file.asked:
            result = assess(file, seen, one, annotated)
            if isinstance(result, Offer):
                self.offers[one.item.slice].append(result)
            else:
                self.rejections[one.item.slice].append(result)
        if file.is_whole:
            self._offer_other_slices(file, seen)

    def _offer_other_slices(self, file: LabelFile, seen: SeenFile) -> None:
        offered = {index for index, offers in self.offers.items() for offer in offers if offer.file is file}
        marked = next(one for one in file.asked if one.item.whole)
        mark = "" if marked.copied_mark else "all"
        if marked.item.slice in offered:  # a blank file may be another round's
            for index in file.levels.keys() - offered:
                change = Change.NONE if file.is_model_mask(index) else Change.PAINTED
                self.offers[index].append(Offer(file.levels[index], change, seen, file, mark))
            self.has_whole = True

    def _seen(self, file: LabelFile, sha256: str) -> SeenFile:
        """The record of this version of the file. Blank files have equal bytes, so their names tell them apart."""
        name, modified = _name(file), file.path.stat().st_mtime_ns
        asked = [one.token for one in file.asked]
        if self.scan:
            self.record.scans[sha256] = self.scan
        for seen in self.record.files:
            if seen.sha256 == sha256 and (file.labelled or seen.name == name):
                if not file.labelled and seen.modified != modified:
                    seen.asked, seen.modified = asked, modified
                if seen.name == name and any(one.name == name and one.since > seen.since for one in self.record.files):
                    seen.since = self.now  # an earlier version was put back
                return seen
        edited = [one.token for one in file.asked if is_edit(file, one)]
        self.record.files.append(SeenFile(name, sha256, self.now, modified, asked, edited, sorted(file.labelled)))
        return self.record.files[-1]

    def _withdraw(self) -> None:
        """Forget a slice whose mark was taken back, provided that its file is still here to be marked again."""
        is_whole = any(one.item.whole for one in self.asked)
        unmarked = {one.item.slice for one in self.asked} - {one.item.slice for one in self.asked if one.item.done}
        for index, kept in self.record.of_scan(self.scan).items():
            is_taken_back = kept.mark == "yes" and index in unmarked
            is_taken_back |= kept.mark == "all" and bool(self.asked) and not is_whole
            if is_taken_back and kept.sha256 in self.present:
                self.record.slices.remove(kept)

    def _resolve(self, index: int, offers: list[Offer]) -> None:
        """A change beats an untouched draft, and a later file an earlier one. Files that came together must agree."""
        kept = self.record.of_scan(self.scan).get(index)
        others = [offer.seen for offer in offers if offer.change is Change.PAINTED]
        others += [seen for seen in self.record.files if kept and seen.sha256 == kept.sha256]
        offers = [offer for offer in offers if not any(_is_split_with(offer, other, index) for other in others)]
        standing = [offer for offer in offers if kept and offer.seen.sha256 == kept.sha256]
        if kept:
            offers = [offer for offer in offers if _supersedes(offer, kept)]
        offers = [offer for offer in offers if offer.change is not Change.NONE] or offers
        if not offers:
            return
        newest = max(offers, key=lambda offer: (not offer.mark, offer.seen.since))
        offers += [offer for offer in standing if offer.seen.modified > newest.seen.modified]
        if len({offer.levels.tobytes() for offer in offers}) > 1:
            paths = " and ".join(sorted({str(offer.file.path) for offer in offers}))
            self.problems.append(f"{paths} have different annotations of {self.case.name}; move the outdated one away")
            self.rejections[index].append(Rejection(MISTAKE + 1, "its files disagree"))
            return
        source = _name(newest.file), newest.seen.sha256
        mark = "" if kept and not kept.mark and kept.packed == pack(newest.levels) else newest.mark
        self.record.put(KeptSlice(index, self.scan, pack(newest.levels), newest.seen.since, *source, mark))


def _name(file: LabelFile) -> str:
    folder = file.asked[-1].returned.folder
    return file.path.relative_to(folder).as_posix() if file.path.is_relative_to(folder) else file.path.name


def _supersedes(offer: Offer, kept: KeptSlice) -> bool:
    """An untouched draft undoes a correction only if it was saved over it, for the same round."""
    is_saved_over = offer.is_own and _name(offer.file) == kept.source
    return offer.seen.since > kept.since and (offer.change is not Change.NONE or is_saved_over)


def _is_split_with(offer: Offer, other: SeenFile, index: int) -> bool:
    """Whether the two files share the work, so that one is blank on the slice only because the other has it."""
    if offer.change is not Change.ERASED or other.name == _name(offer.file) or index not in other.labelled:
        return False
    return bool(offer.file.labelled) and offer.file.labelled.isdisjoint(other.labelled)
