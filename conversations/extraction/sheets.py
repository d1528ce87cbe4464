"""A workbook as Markdown: a heading and a table for each sheet."""

import io
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from agentstate.conversations.extraction import number_formats
from agentstate.conversations.extraction.extracts import Extract, Section, Unreadable, as_table

NO_FORMATS = "The formats of its numbers, such as percent signs and currencies, were not read."


def read(content: bytes) -> Extract:
    """For a file in the container of Office 97. Of those, only a workbook can be read."""
    try:
        return read_workbook(content)
    except CalamineError as error:
        raise Unreadable(
            "It has a password, or is in a format of Office 97 to 2003. "
            "Save it as .docx, .xlsx or .pptx, with no password."
        ) from error


def read_workbook(content: bytes) -> Extract:
    workbook, sections = CalamineWorkbook.from_filelike(io.BytesIO(content)), []
    formats = number_formats.of_cells(content)
    for sheet in workbook.sheets_metadata:
        if sheet.typ != SheetTypeEnum.WorkSheet:
            continue
        try:
            cells = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        except CalamineError as error:
            raise Unreadable(
                f"The sheet {sheet.name} is too large, or damaged. "
                "Delete any stray cell far from the others."
            ) from error
        rows = [texts for texts in _rows(cells, formats or {}) if any(texts)]
        # Rows of one cell above the header are the sheet's title.
        header = next((at for at, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
        titles = ["".join(row) for row in rows[:header]]
        hidden = "" if sheet.visible == SheetVisibleEnum.Visible else " (a hidden sheet)"
        if rows:
            parts = [f"# {sheet.name}{hidden}", *titles, as_table(rows[header:])]
            sections.append(Section("\n\n".join(parts)))
    return Extract(sections, gaps=[NO_FORMATS] if formats is None else [])


def _rows(sheet: CalamineSheet, formats: dict[number_formats.Place, str]) -> Iterator[list[str]]:
    _, first_column = sheet.start or (0, 0)  # calamine leaves out empty columns, but not rows.
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for row, cells in enumerate(rows):
        yield [
            _text(cell, formats.get((sheet.name, row, column)))
            for column, cell in enumerate(cells, first_column)
        ]


def _text(cell: Any, number_format: str | None) -> str:
    if isinstance(cell, float):
        return number_formats.shown(cell, number_format)
    if isinstance(cell, CellError):
        return cell.value  # Such as #DIV/0!
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell).strip()
