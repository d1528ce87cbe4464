"""A PDF has only characters and their places. This finds its paragraphs, headings and tables."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from pypdfium2 import raw

from agentstate.conversations.extraction.extracts import as_table

HEADING_SIZE, LONGEST_HEADING = 1.15, 120  # Times the usual size; characters.
# In heights of a line: the space that parts two cells, and two paragraphs.
CELL_GAP, PARAGRAPH_GAP = 1.0, 0.7
FEWEST_ROWS = 3  # Of a table that has no rules.


class Cell(NamedTuple):
    left: float
    right: float
    text: str


@dataclass(frozen=True, eq=False)
class Line:
    text: str
    cells: tuple[Cell, ...] = ()  # Its runs of words. A whole table is a line that has none.
    bottom: float = 0
    top: float = 0

    @property
    def size(self) -> int:
        return round(self.top - self.bottom)


def lines_of(page: Any) -> Iterator[Line]:
    textpage = page.get_textpage()
    # One character at a time, since only then do their indexes match those of their boxes.
    codes = (raw.FPDFText_GetUnicode(textpage, at) for at in range(textpage.count_chars()))
    characters = "".join(map(chr, codes))
    for found in re.finditer(r"\S[^\r\n]*", characters):
        _, bottom, _, top = textpage.get_charbox(found.start(), loose=True)
        cells: list[Cell] = []
        for word in re.compile(r"\S+").finditer(characters, *found.span()):
            left = textpage.get_charbox(word.start(), loose=True)[0]
            right = textpage.get_charbox(word.end() - 1, loose=True)[2]
            # PDFium joins a word that is broken over two lines, and marks where its hyphen was.
            text = word[0].replace("\x02", "-").encode("utf-16", "surrogatepass")
            cells.append(Cell(left, right, text.decode("utf-16", "replace")))
            if cells[1:] and left - cells[-2].right < CELL_GAP * (top - bottom):
                cells[-2:] = [Cell(cells[-2].left, right, f"{cells[-2].text} {cells[-1].text}")]
        yield Line(" ".join(cell.text for cell in cells), tuple(cells), bottom, top)


def with_ruled_tables(lines: list[Line], content: bytes, number: int) -> list[Line]:
    """Put each ruled table in the place of its lines. A line stays unless the table has it all."""
    import pdfplumber  # Slow to import.

    with pdfplumber.open(io.BytesIO(content), pages=[number]) as document:
        (page,) = document.pages
        found = [(table.bbox, table.extract()) for table in page.find_tables()]
    for (left, top, right, bottom), cells in found:
        text = as_table(rows := [[cell or "" for cell in row] for row in cells if any(row)])
        inside = [
            line
            for line in lines
            if line.cells
            and left <= line.cells[0].right <= right + 1
            and top <= page.height - (line.bottom + line.top) / 2 <= bottom
            and all(word in text for word in re.findall(r"\w+", line.text))
        ]
        # With fewer columns than its lines have, it is only a frame around them.
        if inside and rows[1:] and len(rows[0]) >= max(2, *(len(line.cells) for line in inside)):
            others = (line for line in lines if line not in inside[1:])
            lines = [Line(text) if line is inside[0] else line for line in others]
    return lines


def heading_levels(pages: list[list[Line]]) -> dict[int, int]:
    """The heading level of each size above the usual one."""
    used = Counter[int]()
    for line in (line for lines in pages for line in lines if line.size):
        used[line.size] += len(line.text)
    usual = max(used, key=used.__getitem__, default=0)
    larger = sorted((size for size in used if size >= usual * HEADING_SIZE), reverse=True)
    return {size: min(level, 6) for level, size in enumerate(larger, start=1)}


def as_markdown(lines: list[Line], levels: dict[int, int]) -> str:
    paragraphs: list[list[Line]] = []
    for line in _with_aligned_tables(lines):
        last = paragraphs[-1][-1] if paragraphs else Line("")
        is_alike = last.cells and line.cells and levels.get(last.size) == levels.get(line.size)
        if is_alike and last.bottom - line.top < PARAGRAPH_GAP * line.size:
            paragraphs[-1].append(line)
        else:
            paragraphs.append([line])
    blocks = []
    for paragraph in paragraphs:
        text, level = "\n".join(line.text for line in paragraph), levels.get(paragraph[0].size, 0)
        is_heading = level and len(text) <= LONGEST_HEADING
        blocks.append(f"{'#' * level} {' '.join(text.split())}" if is_heading else text)
    return "\n\n".join(blocks)


def _with_aligned_tables(lines: list[Line]) -> Iterator[Line]:
    """Lines of several cells, one after another, are a table. An empty cell keeps its column."""
    for has_cells, run in groupby(lines, lambda line: len(line.cells) > 1):
        rows = [*run]
        columns = _columns([cell for row in rows for cell in row.cells]) if has_cells else []
        if len(rows) >= FEWEST_ROWS and len(columns) > 1:
            yield Line(as_table([_text_in(row, *column) for column in columns] for row in rows))
        else:
            yield from rows


def _columns(cells: list[Cell]) -> list[tuple[float, float]]:
    columns: list[tuple[float, float]] = []
    for left, right, _ in sorted(cells):
        if columns and left <= columns[-1][1]:
            columns[-1] = (columns[-1][0], max(right, columns[-1][1]))
        else:
            columns.append((left, max(left, right)))
    return columns


def _text_in(row: Line, left: float, right: float) -> str:
    return " ".join(cell.text for cell in row.cells if left <= cell.left <= right)
