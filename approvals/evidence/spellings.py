"""Finds a value in text, whole, and in the other ways that people write amounts, dates and ids."""

import calendar
import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from agentstate.approvals.actions import as_number

Value = str | int | float

SPACED_FROM = range(8, 65)  # An id of this length may be written in groups, as an IBAN is.
# Not `\w`, since Chinese and Japanese put no space around a number.
_WORD = "0-9a-z_\u00c0-\u024f\u0370-\u052f"
_SEPARATOR = r"[\s_\-]"
_CURRENCIES = ["usd", "eur", "chf", "gbp"]
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


class _Spelling(NamedTuple):
    needle: str  # What the squeezed text must contain. That test is far quicker than the pattern.
    pattern: str


def squeezed(text: str) -> str:
    for separator in " \n\r\t\u00a0\u202f_-":
        text = text.replace(separator, "")
    return text.lower()


class Finder:
    def __init__(self, value: Value) -> None:
        self._spellings = _spellings_of(value)
        self.needles = {spelling.needle for spelling in self._spellings}

    def search(self, text: str) -> re.Match[str] | None:
        haystack = squeezed(text)
        possible = (pattern for needle, pattern in self._spellings if needle in haystack)
        return next(filter(None, (re.search(p, text, re.IGNORECASE) for p in possible)), None)


def _spellings_of(value: Value) -> list[_Spelling]:
    if (number := as_number(value)) is not None:
        is_long = len(str(value)) in SPACED_FROM and str(value).isdigit()
        return [_amount(number), *([_text(str(value))] if is_long else [])]
    if _ISO_DATE.fullmatch(text := str(value).strip()):
        with suppress(ValueError):
            return _dates(date.fromisoformat(text))
    return [_text(text)]


def _text(text: str) -> _Spelling:
    """In any case, and with any of space, hyphen and underscore between its words."""
    letters = re.sub(_SEPARATOR, "", text)
    is_id = bool(re.search(r"[\d@./]", text))
    body = f"{_SEPARATOR}+".join(map(re.escape, re.split(f"{_SEPARATOR}+", text)))
    if is_id and len(letters) in SPACED_FROM and letters.isascii():
        grouped = f"{_SEPARATOR}?".join(map(re.escape, letters))
        body = rf"(?:{body}|(?<!\d ){grouped}(?! \d))"  # With no further group on either side.
    if not is_id:
        return _Spelling(squeezed(text), f"(?<![{_WORD}]){body}(?![{_WORD}])")
    # Part of a longer id or address is another value: bob@a.com is not in bob@a.com.evil.org.
    before, after = f"(?<![{_WORD}])(?<![{_WORD}][.@-])", f"(?![.@-]?[{_WORD}])"
    return _Spelling(squeezed(text), f"{before}{body}{after}")


def _amount(number: Decimal) -> _Spelling:
    """1200.5 is also 1,200.50, 1.200,50, 1'200.50 and 1 200,5. It is no part of a date or an id."""
    whole, _, fraction = f"{abs(number):f}".partition(".")
    fraction, groups = fraction.rstrip("0"), f"{int(whole):,}".split(",")
    with_point = _grouped(groups, ",") + (rf"\.{fraction}0*" if fraction else r"(?:\.00?|\.0{4,})?")
    # Three digits after a comma are thousands.
    cents = f",{fraction}{'0?' if len(fraction) == 1 else ''}" if fraction else "(?:,00?)?"
    with_comma = [_grouped(groups, ".") + cents] if len(fraction) <= 2 else []
    sign = "[-\u2212][$\u20ac\u00a3]?" if number < 0 else ""
    after_currency = "|".join(f"(?<={code})" for code in _CURRENCIES)
    before = rf"(?:(?<![{_WORD}])|{after_currency})(?<!\d[.'\u2019/:-])"
    before += r"(?<!\d,)" if len(groups) == 1 else ""
    after = rf"(?:(?![{_WORD}])|(?={'|'.join(_CURRENCIES)}))(?![.'\u2019/:-]\d)"
    after += "" if fraction else r"(?!,\d{1,3}(?!\d))"
    return _Spelling(groups[-1], f"{before}{sign}(?:{'|'.join([with_point, *with_comma])}){after}")


def _grouped(groups: list[str], mark: str) -> str:
    between = f"[{mark}'\u2019 \u00a0\u202f]"
    return f"(?:{''.join(groups)}|{between.join(groups)})"


def _dates(day: date) -> list[_Spelling]:
    """With its month as a number or an English name. A name may come without the year."""
    name = calendar.month_name[day.month].lower()
    month = rf"{name[:3]}(?:{name[3:]}|{'t?' if day.month == 9 else ''}\.?)"
    ordinal = rf"0?{day.day}(?:st|nd|rd|th|\.)?"
    year = rf"(?:,?[\s-]+{day.year}|(?!\.?,?[\s-]+\d{{4}}))"
    d, m = f"0?{day.day}", f"0?{day.month}"
    spelt = [
        (f"{day:%Y%m%d}", rf"{day.isoformat()}(?:t\d[\d:.]*z?)?"),
        (name[:3], rf"{month}\s+(?:the\s+)?{ordinal}(?!:\d){year}"),
        (name[:3], rf"{ordinal}[\s-]+(?:of\s+)?{month}{year}"),
        *((f"{mark}{day.year}", rf"(?:{d}[./]{m}|{m}/{d})[./]{day.year}") for mark in "./"),
        *((f"{day.year}{mark}", rf"{day.year}[./年]{m}[./月]{d}") for mark in "./年"),
    ]
    return [_Spelling(needle, f"(?<![{_WORD}]){body}(?![{_WORD}])") for needle, body in spelt]
