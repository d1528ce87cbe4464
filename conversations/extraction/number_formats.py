"""What a cell's format adds to its number: a percent sign, a currency, a unit, leading zeros."""

import io
import re
from functools import cache
from itertools import islice

import openpyxl

from agentstate.conversations.extraction.extracts import MAX_TEXT

Place = tuple[str, int, int]  # A sheet's name, and a row and a column counted from 0.

_TOKEN = re.compile(
    r"""
    "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | \[\$(?P<currency>[^-\]]*)[^\]]*\]
    | \[[^\]]*\] | [_*].                     # Colours and padding.
    | (?P<digits>General | [0#?.][0#?,.]*) | (?P<symbol>.)
    """,
    re.VERBOSE,
)
_CONDITION = re.compile(r"\[[<>=]")


def of_cells(content: bytes) -> dict[Place, str] | None:
    """The formats of a workbook's cells. None if they cannot be read, as in .xls and .ods."""
    try:
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # Some programs state a wrong size.
        cells = (
            (sheet.title, cell)
            for sheet in workbook.worksheets
            for row in sheet.iter_rows()
            for cell in row
            if cell.value is not None
        )
        return {
            (title, cell.row - 1, cell.column - 1): cell.number_format
            for title, cell in islice(cells, MAX_TEXT // 4)  # No more cells fit into the text.
            if cell.number_format != "General"
        }
    except Exception:  # openpyxl refuses some styles that spreadsheet programs accept.
        return None


def shown(number: float, code: str | None) -> str:
    """Such as 15% for 0.15 and `0%`. It is never rounded, and a negative number has its sign."""
    if not code:
        return _digits(number)
    tokens = _section(code, is_negative=number < 0)
    groups = [token for token in tokens if token["digits"]]
    if len(groups) != 1 or _CONDITION.search(code):
        is_identifier = re.fullmatch(r"[-0 \\]+", code)  # Such as 000-00-0000.
        return _digits(number).zfill(code.count("0") if is_identifier else 0)
    pattern, at = groups[0]["digits"], tokens.index(groups[0])
    percent_signs = sum(token["symbol"] == "%" for token in tokens)
    final_commas = len(pattern) - len(pattern.rstrip(","))  # `0,"k"` counts in thousands.
    scaled = number * 100**percent_signs / 1000**final_commas
    width = len(pattern) if set(pattern) == {"0"} else 0
    before, after = (_text(part) for part in (tokens[:at], tokens[at + 1 :]))
    if number < 0:
        before, after = before.strip("(-"), after.strip("-)")
    return f"{before}{_digits(scaled).zfill(width)}{after}".strip()


@cache
def _section(code: str, *, is_negative: bool) -> list[re.Match[str]]:
    """A format has a section for positive numbers, and may have a second for negative ones."""
    sections: list[list[re.Match[str]]] = [[]]
    for token in _TOKEN.finditer(code):
        if token["symbol"] == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections[:2][-1] if is_negative else sections[0]


def _text(tokens: list[re.Match[str]]) -> str:
    return "".join(token[token.lastgroup] for token in tokens if token.lastgroup)


def _digits(number: float) -> str:
    return f"{number:.15g}"  # As many as a spreadsheet keeps: 3, and not 3.0.
