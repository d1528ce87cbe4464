"""The stretch of time that a query names, if it names one in English or as an ISO date."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

_MONTHS = re.findall(
    r"\w+", "January February March April May June July August September October November December"
)
# "may" and "march" are verbs too.
_MONTH = "|".join(name if name in {"May", "March"} else f"(?i:{name})" for name in _MONTHS)
_DAY = r"(\d{1,2})(?:st|nd|rd|th)?"
_WRITTEN = re.compile(
    rf"\b(?:{_DAY},? (?:of )?)?({_MONTH})\b(?! I\b)(?: {_DAY}\b)?(?:,? (\d{{4}}))?"
)
_ISO = re.compile(r"\b(\d{4})-(\d\d)(?:-(\d\d))?\b")
_DAYS_AGO = {"today": (1, 0), "yesterday": (2, 0), "last week": (14, 0), "last month": (62, 0)}

Period = tuple[datetime, datetime]


def periods(query: str, now: Callable[[], datetime]) -> list[Period]:
    """The periods that a query names. A date with no year means each of the last ten."""
    for words, (first, last) in _DAYS_AGO.items():
        if re.search(rf"\b{words}\b", query, re.IGNORECASE):
            today = now()
            return [(today - timedelta(days=first), today - timedelta(days=last))]
    if found := _ISO.search(query):
        year, month, day = found[1], int(found[2]), found[3]
    elif found := _WRITTEN.search(query):
        year, month, day = found[4], _MONTHS.index(found[2].title()) + 1, found[1] or found[3]
    else:
        return []
    named, this_year = [], now().year
    for each in [int(year)] if year else range(this_year - 9, this_year + 1):
        with suppress(ValueError, OverflowError):
            start = datetime(each, month, int(day or 1), tzinfo=UTC)
            named.append((start, start + timedelta(days=1 if day else 31)))
    return named
