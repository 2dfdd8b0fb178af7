"""Dates in a data list. A spreadsheet rewrites them, which must change neither cases' names nor the order of visits."""

import contextlib
import re
from collections.abc import Collection
from datetime import date, datetime, timedelta

_PLAIN = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y")
_DAY_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d.%m.%Y", "%d.%m.%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
_EXCEL_EPOCH = date(1899, 12, 30)


def iso_dates(texts: Collection[str]) -> dict[str, str] | None:
    """The dates among one column's ``texts``, as 2024-02-13. None if the day or the month could come first."""
    readings = [
        {text: day.isoformat() for text in texts if (day := _parse(text, (*_PLAIN, *local)))}
        for local in (_DAY_FIRST, _MONTH_FIRST)
    ]
    if len(readings[0]) == len(readings[1]) and readings[0] != readings[1]:
        return None
    return max(readings, key=len)


def _parse(text: str, formats: tuple[str, ...]) -> date | None:
    if re.fullmatch(r"[345]\d{4}", text):
        return _EXCEL_EPOCH + timedelta(int(text))
    for form in formats:
        with contextlib.suppress(ValueError):
            return datetime.strptime(re.sub(r"[ T]0?0:00(:00)?$", "", text), form).date()
    return None
