"""A workbook as Markdown: a heading and a table for each sheet."""

import io
from datetime import datetime, time
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from agentstate.conversations.extraction.extracts import Extract, Section, Unreadable, as_table


def read(content: bytes) -> Extract:
    """For a file in the container of Office 97. Of those, only a workbook can be read."""
    try:
        return Extract(sections(content))
    except CalamineError as error:
        raise Unreadable(
            "It has a password, or is in a format of Office 97 to 2003. "
            "Save it as .docx, .xlsx or .pptx, with no password."
        ) from error


def sections(content: bytes) -> list[Section]:
    workbook, found = (
        CalamineWorkbook.from_filelike(io.BytesIO(content)),
        [],
    )
    for sheet in workbook.sheets_metadata:
        if sheet.typ != SheetTypeEnum.WorkSheet:
            continue
        try:
            cells = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).iter_rows()
        except CalamineError as error:
            raise Unreadable(
                f"The sheet {sheet.name} is too large, or damaged. "
                "Delete any stray cell far from the others."
            ) from error
        rows = [texts for row in cells if any(texts := [*map(_text, row)])]
        # Rows of one cell above the header are the sheet's title.
        header = next((at for at, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
        titles = ["".join(row) for row in rows[:header]]
        hidden = "" if sheet.visible == SheetVisibleEnum.Visible else " (a hidden sheet)"
        if rows:
            parts = [f"# {sheet.name}{hidden}", *titles, as_table(rows[header:])]
            found.append(Section("\n\n".join(parts)))
    return found


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # As many digits as a spreadsheet shows: 3, not 3.0.
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell).strip()
