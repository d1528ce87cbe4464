"""Reading a column of numbers as a spreadsheet wrote it."""

import re
import unicodedata
from decimal import Decimal

_MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none", "nan"}
_DECORATION = re.compile(r"[\s'\u2019$€£¥%]|^(USD|EUR|GBP|CHF)|(USD|EUR|GBP|CHF)$")
_CURRENCY = re.compile("[$€£¥]|USD|EUR|GBP|CHF")
_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£"}
_WITH_MARK = {
    ".": re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})?(\.\d*)?([eE][-+]?\d{1,2})?"),
    ",": re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][-+]?\d{1,2})?"),
}


class NotNumbers(ValueError):
    pass


def numbers(column: str, cells: list[str], decimal_mark: str | None = None) -> list[Decimal | None]:
    """Read a column's numbers. If the decimal mark is ambiguous, raise instead of guessing."""
    currencies = {sign for cell in cells for sign in _CURRENCY.findall(cell)}
    plain = [None if cell.casefold() in _MISSING else _undecorated(cell) for cell in cells]
    readings, misfits = [], []
    for mark in [decimal_mark] if decimal_mark else _WITH_MARK:
        if misfit := next((n for n, t in enumerate(plain, 1) if not _fits(t, mark)), None):
            misfits.append(misfit)
        else:
            readings.append([None if text is None else _value(text, mark) for text in plain])
    if not readings:
        row = max(misfits)
        raise NotNumbers(f"Row {row} of {column} is {cells[row - 1]!r}, which is not a number.")
    if len({_SIGNS.get(one, one) for one in currencies}) > 1:
        raise ValueError(f"{column} mixes currencies: {', '.join(sorted(currencies))}.")
    if unsure := next(
        (c for c, *ways in zip(cells, *readings, strict=True) if len(set(ways)) > 1), ""
    ):
        raise ValueError(
            f"{unsure!r} in {column} can be read two ways. "
            "Say whether the decimal mark is a point or a comma."
        )
    return readings[0]


def are_numbers(cells: list[str]) -> bool:
    try:
        return any(value is not None for value in numbers("", cells))
    except ValueError as error:  # Numbers that can be read two ways are numbers still.
        return not isinstance(error, NotNumbers)


def _undecorated(cell: str) -> str:
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", cell)).replace("\u2212", "-")
    negative = re.fullmatch(r"\((.+)\)|(.+)-", text)
    return f"-{negative[1] or negative[2]}" if negative else text


def _fits(text: str | None, mark: str) -> bool:
    return text is None or bool(
        re.match(r"[-+]?[.,]?\d", text) and _WITH_MARK[mark].fullmatch(text)
    )


def _value(text: str, mark: str) -> Decimal:
    return Decimal(text.replace("," if mark == "." else ".", "").replace(",", "."))
