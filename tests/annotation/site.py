"""A small site, and an annotator who works on it."""

import functools
import shutil

import numpy as np

from custom_components.annotation import (
    Annotations,
    SelectedSlice,
    add_round,
    draft_path,
    has_selection,
    planes_of,
    read_selection,
    write_draft,
)
from custom_components.cases import find_cases
from custom_components.cases.reading import read_geometry
from custom_components.cases.schemes import encode
from custom_components.tables import write_table
from tests.support import phantom, save, table, write_case

SEEDS = {"007": 0, "Zoë": 1}
AFFINE = phantom()[2]


def truth(name="007"):
    return phantom(SEEDS[name])[1]


def guess(name="007", shift=1):
    """A model's mask: the truth, a little off."""
    return np.roll(truth(name), shift, axis=0)


@functools.cache
def peak(name="007"):
    return int(truth(name).sum(axis=(0, 1)).argmax())


def only(levels, *slices):
    return levels * np.isin(np.arange(levels.shape[2]), slices).astype(np.uint8)


class Site:
    def __init__(self, root, edit=None):
        self.root, self.folder, self.returned = root, root / "site/selection", root / "site/annotations"
        for name, seed in SEEDS.items():
            write_case(root / "data", f"{name}-{{}}.nii.gz", scheme=None, seed=seed, edit=edit)
        self.cases = find_cases(root / "data")
        self.geometry, self.scans = read_geometry(self.cases[0]), dict.fromkeys(SEEDS, "first")
        self.returned.mkdir(parents=True)

    def hand_out(self, slices, mask=None, scheme="brats2023"):
        """``slices`` are those of 007, or else by case."""
        number, items = read_selection(self.folder).rounds + 1 if has_selection(self.folder) else 1, []
        for name, indices in (slices if isinstance(slices, dict) else {"007": slices}).items():
            planes = planes_of(guess(name) if mask is None else mask, self.geometry, indices)
            drafts = write_draft(draft_path(self.folder, name, number), planes, self.geometry, scheme)
            items += [SelectedSlice(name, 2, index, draft=drafts[index], scan=self.scans[name]) for index in indices]
        return add_round(self.folder, items, scheme)

    def hand_in(self, levels, name="007.nii.gz"):
        return save(self.returned / name, encode(levels, "brats2023"), AFFINE)

    def publish(self, levels, folder="vista"):
        """The model's mask of 007, in an output folder without a lock file."""
        path = save(self.root / "site" / folder / "masks/007.nii.gz", encode(levels, "brats2023"), AFFINE)
        (path.parents[1] / "run.json").write_text('{"format_version": 1, "fingerprint": "0"}')
        return path

    def mark(self, *slices, text="yes", to=None):
        rows = table(self.folder / "selection.csv")
        rows = [row | {"done": text} if int(row["slice"]) in slices else row for row in rows]
        write_table(to or self.folder / "selection.csv", list(rows[0]), rows)

    def start_again(self):
        shutil.rmtree(self.folder)

    def read(self, keep=True):
        kept = self.root / "site/kept" if keep else None
        return Annotations(self.cases, [(read_selection(self.folder), self.returned)], kept=kept, scans=self.scans)

    def expect(self, planes, problem=None, keep=True):
        """``planes`` has, for each annotated slice of 007, the volume that it should be of. A second reading agrees."""
        for _ in range(2):
            found = self.read(keep)
            np.testing.assert_equal(found.levels.get("007", {}), {at: one[..., at] for at, one in planes.items()})
            assert problem in " ".join(found.problems.values()) if problem else not found.problems, found.problems
        return found
