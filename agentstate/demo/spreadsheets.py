"""A CSV file as columns, without the rows that a spreadsheet puts around its data."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate

from agentstate.conversations import tables
from agentstate.demo.figures import are_numbers, numbers

_WORD = r"(?:grand |sub-?)?totals?|sum|(?:gesamt|zwischen)?summe|gesamt|totale|итого|合計|合计|总计"
_TOTAL = re.compile(rf"(?:{_WORD}|average|mean)\W*(?:\(.*\))?", re.IGNORECASE)
_MAYBE_TOTAL = re.compile(rf"\b(?:{_WORD}|all|overall)\b", re.IGNORECASE)

Rows = list[list[str]]


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[str]]
    notes: list[str]  # What was decided in reading it, as sentences.

    @property
    def length(self) -> int:
        return len(next(iter(self.columns.values())))


def read(content: bytes) -> Table:
    header, *rows = list(tables.rows(tables.decode(content) or "")) or [[]]
    if long := next((n for n, row in enumerate(rows, 1) if any(row[len(header) :])), None):
        raise ValueError(f"Row {long} has more cells than the header.")
    rows = [(row + [""] * len(header))[: len(header)] for row in rows]
    notes = []
    if _continues_header(header, rows):
        second = rows.pop(0)
        header = _joined(header, second)
        notes.append(f"I took “{', '.join(filter(None, second))}” for a second row of the header.")
    if totals := _totals(rows):
        labels = [f"“{_label(rows[n])}”" if _label(rows[n]) else "the last" for n in sorted(totals)]
        notes.append(f"I left out the rows that sum up others: {', '.join(labels[:10])}.")
        rows = [row for n, row in enumerate(rows) if n not in totals]
    if not rows:
        raise ValueError("This file has no table in it: give a CSV with a header and some rows.")

    columns = {}
    for number, (name, *cells) in enumerate(zip(header, *rows, strict=True), start=1):
        if not name and any(cells):
            name = f"Column {number}"
            notes.append(f"{name} has no name in the file.")
        if name in columns:
            raise ValueError(f"Two columns have the name {name}.")
        if name:
            columns[name] = cells
    return Table(columns, notes)


def _continues_header(header: list[str], rows: Rows) -> bool:
    """Whether the first row holds units or further names: words, above columns of numbers."""
    if len(rows) < 2:
        return False
    is_numeric = [are_numbers(cells) for _, *cells in zip(*rows, strict=True)]
    words = [
        (cell, numeric)
        for cell, numeric in zip(rows[0], is_numeric, strict=True)
        if cell.strip("-")
    ]
    above = [cell for cell, numeric in words if numeric]
    if not above or any(re.search(r"^\W*\d|^(n/?a|null|nan|none)$", cell, re.I) for cell in above):
        return False
    return _has_merged_cells(header) or len(above) == len(words)


def _has_merged_cells(header: list[str]) -> bool:
    return not all(header[1:]) or len(set(header)) < len(header)


def _joined(header: list[str], second: list[str]) -> list[str]:
    """The second row's names, each with the name above it if it needs that to be told apart."""
    if not _has_merged_cells(header):  # The second row has only units.
        return header
    spread: Iterator[str] = accumulate(header, _over_merged_cells)
    return [
        f"{over} {under}".strip() if under and second.count(under) > 1 else under or own
        for over, own, under in zip(spread, header, second, strict=True)
    ]


def _over_merged_cells(before: str, name: str) -> str:
    return name or before


def _totals(rows: Rows) -> set[int]:
    """The rows that sum up others. A name such as "Total Energies" counts only if the sum fits."""
    found: set[int] = set()
    for n in reversed(range(max(0, len(rows) - 5), len(rows))):
        if _TOTAL.fullmatch(_label(rows[n])):
            found |= {*range(n, len(rows))}  # With the footnotes below it.
        elif any(rows[n][1:]) or len(rows[n]) == 1:
            break
    suspects = {n for n, row in enumerate(rows) if any(map(_MAYBE_TOTAL.search, row))}
    if rows and not _label(rows[-1]) and not all(rows[-1]):
        suspects.add(len(rows) - 1)
    for cells in zip(*rows, strict=True) if suspects - found else []:
        with suppress(ValueError):
            found |= _sums(cells, suspects, found)
    return found


def _sums(cells: tuple[str, ...], suspects: set[int], known: set[int]) -> set[int]:
    """The suspects whose number is the sum of the rows since the last total, or of all rows."""
    plain = ["" if n in known else cell for n, cell in enumerate(cells)]
    values = [value or Decimal() for value in numbers("", plain)]
    whole = sum(value for n, value in enumerate(values) if n not in suspects)
    found, since = set[int](), Decimal()
    for n, value in enumerate(values):
        if n in suspects and value and value in {since, whole}:
            found, since = found | {n}, Decimal()
        else:
            since += value
    return found


def _label(row: list[str]) -> str:
    return next((cell for cell in row if cell and not are_numbers([cell])), "")
