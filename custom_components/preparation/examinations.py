"""Grouping series into examinations: by patient, date and study."""

import datetime
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from custom_components.preparation.choosing import choose
from custom_components.preparation.series import Series
from custom_components.regions import SEQUENCES

#: Studies of one day that lie further apart may have an operation between them.
MAX_PAUSE = datetime.timedelta(hours=3)


def group_examinations(series: Iterable[Series]) -> list[list[Series]]:
    """Some exports give each series a study of its own, so a patient's incomplete studies of one sitting are joined."""
    days: dict[Any, dict[str, list[Series]]] = defaultdict(lambda: defaultdict(list))
    series = sorted(series, key=lambda one: (one.number or 0, one.id))
    by_uid = {(one.person.id, one.uid): one for one in series}
    for one in series:
        scans = (by_uid.get((one.person.id, uid)) for uid in sorted(one.refers_to))
        home = next(filter(None, scans), one)  # a label goes with its scan
        person, date = home.person, home.date
        apart = home.study_uid if person.is_anonymous or date is None else None
        days[person.id, person.birth, *person.words, date, apart][home.study_uid].append(one)
    sittings = [sitting for studies in days.values() for sitting in _sittings(list(studies.values()))]
    return sorted((joined for sitting in sittings for joined in _joined(sitting)), key=began)


def began(examination: Sequence[Series]) -> datetime.datetime:
    scans = [one for one in examination if one.modality == "MR"] or examination
    day = datetime.datetime.combine(scans[0].date or datetime.date.min, datetime.time())
    time = min(_times(scans), default=day)
    return time if abs(time - day) < datetime.timedelta(days=2) else day  # some anonymisers shift only the study's date


def _times(study: Sequence[Series]) -> list[datetime.datetime]:
    return [one.started for one in study if one.started]


def _sittings(studies: list[list[Series]]) -> list[list[list[Series]]]:
    sittings: list[list[list[Series]]] = []
    ended = None
    for study in sorted(studies, key=lambda study: min(_times(study), default=datetime.datetime.max)):
        times = _times(study)
        if not sittings or (times and ended and min(times) - ended > MAX_PAUSE):
            sittings.append([])
        sittings[-1].append(study)
        ended = max(filter(None, [ended, *times]), default=None)
    return sittings


def _joined(studies: list[list[Series]]) -> list[list[Series]]:
    """One examination, unless several studies each have all four sequences."""
    complete = [study for study in studies if studies[1:] and choose(study, {}).chosen.keys() >= {*SEQUENCES}]
    if len(complete) < 2:
        complete = []
    rest = [one for study in studies if study not in complete for one in study]
    return complete + ([rest] if rest else [])
