"""Which of a returned file's slices are annotations."""

import re
from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from custom_components.annotation.handouts import Handout
from custom_components.annotation.kept import SeenFile
from custom_components.annotation.label_file import LabelFile


class Change(Enum):
    PAINTED = auto()
    ERASED = auto()
    NONE = auto()


class Offer(NamedTuple):
    """A file's version of a slice.

    Attributes:
        mark: the mark in the original ``selection.csv`` that it depends on, if any.
        is_own: the file was made for this slice's round.
    """

    levels: np.ndarray
    change: Change
    seen: SeenFile
    file: LabelFile
    mark: str = ""
    is_own: bool = True


class Rejection(NamedTuple):
    """Why a file has no annotation of a slice. Of several files' rejections, the most severe is reported."""

    severity: int
    status: str


#: Rejections of this severity are mistakes, and not unfinished work.
MISTAKE = 3


def is_edit(file: LabelFile, handout: Handout) -> bool:
    """Whether the file shows by itself, without a mark, that someone corrected the slice."""
    index = handout.item.slice
    if not handout.item.draft or index not in file.labelled:
        return False
    is_older_mask = file.is_volume and any(other < handout.round for other in file.rounds_left_as_drafted())
    return not (file.is_draft(index) or file.is_other_draft(index) or file.is_model_mask(index) or is_older_mask)


def assess(file: LabelFile, seen: SeenFile, handout: Handout, annotated: Collection[int]) -> Offer | Rejection:
    """What ``file`` says of one slice. ``annotated`` are the case's slices that were accepted before."""
    item, index = handout.item, handout.item.slice
    if handout.token in seen.edited:
        return Offer(file.levels[index], Change.PAINTED, seen, file)
    is_empty, is_draft = index not in file.labelled, file.is_draft(index)
    was_asked = handout.token in seen.asked
    if was_asked and item.draft and (painted := file.painted_beside(index)) is not None and not file.is_whole:
        return Rejection(
            MISTAKE,
            f"slice {painted} was corrected instead. Slices count from 0 here: correct the one that a viewer counting "
            f"from 1, such as ITK-SNAP, calls {index + 1}, and undo the other",
        )
    if file.is_other_draft(index):
        return Rejection(0, "its file is the draft of another selection")
    is_own = file.is_volume or (
        (was_asked or not item.draft) and handout.round in _rounds_answered(file, seen, annotated)
    )
    if is_empty and not is_draft and not is_own:
        return _not_in_file(file, handout, was_asked)
    if not item.done:
        return _unmarked(file, handout, was_asked)
    is_unchanged = is_draft or file.is_model_mask(index)
    change = Change.NONE if is_unchanged else Change.ERASED if is_empty else Change.PAINTED
    return Offer(file.levels[index], change, seen, file, "" if handout.copied_mark else "yes", is_own)


def _rounds_answered(file: LabelFile, seen: SeenFile, annotated: Collection[int]) -> set[int]:
    """The rounds whose draft a file of single slices was made from. On other rounds' slices it is merely blank."""
    if file.labelled:
        is_foreign = file.labelled - file.selected and not file.rounds_left_as_drafted()
        return set() if is_foreign else {one.round for one in file.asked if one.item.slice in file.labelled}
    if named := re.search(r"round[-_ ]?(\d+)", file.path.name, re.IGNORECASE):
        return {one.round for one in file.asked if one.item.round == int(named[1])}
    asked = [one for one in file.asked if one.token in seen.asked]
    rounds = {one.round for one in asked}
    if len(rounds) > 1:
        rounds = {one.round for one in asked if one.item.slice not in annotated}
    return rounds if len(rounds) == 1 else set()


def _not_in_file(file: LabelFile, handout: Handout, was_asked: bool) -> Rejection:
    item = handout.item
    if not was_asked:
        return Rejection(0, "its file came back before this slice was handed out")
    if not item.done:
        found = "has labels on other slices only" if file.labelled else "is empty"
        return Rejection(1, f"its file {found}, and not marked done")
    return Rejection(
        1,
        "marked done, but no file was made from its draft; return that draft, corrected if need be, as "
        f"{item.case}_round{item.round}",
    )


def _unmarked(file: LabelFile, handout: Handout, was_asked: bool) -> Rejection:
    index = handout.item.slice
    if file.is_draft(index):
        reason = "same as its draft"
    elif not handout.item.draft:
        reason = "its draft is not in selection.json"
    elif not was_asked:
        return Rejection(0, "its file came back before this slice was handed out")
    elif index in file.labelled:
        reason = "same as the model's mask"
    else:
        reason = "empty in its file"
    return Rejection(2, f"{reason}, and not marked done")
